set(wanted "$ENV{VOLTERRA_BUILD_CUDA}")
if(NOT wanted MATCHES "^(|auto|required|off)$")
  message(FATAL_ERROR "VOLTERRA_BUILD_CUDA must be auto, required or off, but is '${wanted}'.")
elseif(wanted STREQUAL "off")
  return()
endif()

macro(leave_out reason)
  if(wanted STREQUAL "required")
    message(FATAL_ERROR "The cuda backend cannot be built: ${reason}")
  endif()
  message(WARNING "The cuda backend is left out: ${reason}")
  return()
endmacro()

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  leave_out("it needs Linux.")
endif()

# An isolated build has the toolkit as a Python package. Any other takes the system's.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import nvidia; print(*(f'{p}/cu13/bin' for p in nvidia.__path__), sep=';')"
  OUTPUT_VARIABLE packaged OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_program(CMAKE_CUDA_COMPILER nvcc HINTS ${packaged} PATHS /usr/local/cuda/bin)
if(NOT CMAKE_CUDA_COMPILER)
  leave_out("nvcc was not found.")
endif()

# enable_language would end the whole build if nvcc were too old, or refused the host's compiler.
file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/probe.cu" "#include <cuda_bf16.h>\n#include <string>\n")
execute_process(
  COMMAND "${CMAKE_CUDA_COMPILER}" -ccbin "${CMAKE_CXX_COMPILER}" -gencode=arch=compute_90a,code=sm_90a -c probe.cu
  WORKING_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}" RESULT_VARIABLE failed ERROR_VARIABLE complaint)
if(failed)
  leave_out("nvcc does not work here.\n${complaint}")
endif()

# sm_80 code serves every 8.x chip, and its PTX the chips after Hopper.
set(CMAKE_CUDA_ARCHITECTURES 80 90a-real)
set(CMAKE_CUDA_HOST_COMPILER "${CMAKE_CXX_COMPILER}")
cmake_path(GET CMAKE_CUDA_COMPILER PARENT_PATH toolkit_bin)
string(APPEND CMAKE_CUDA_FLAGS " -L\"${toolkit_bin}/../lib\"")
enable_language(CUDA)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
include_directories(hardware)

pybind11_add_module(_cuda NO_EXTRAS bindings.cpp)
target_include_directories(_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
install(TARGETS _cuda DESTINATION volterra)

foreach(dtype bfloat16 float16 float32)
  add_library(cuda_${dtype} OBJECT kernels.cu)
  target_compile_definitions(cuda_${dtype} PRIVATE VOLTERRA_DTYPE=${dtype})
  target_compile_options(cuda_${dtype} PRIVATE --expt-relaxed-constexpr --threads=2)
  target_link_libraries(_cuda PRIVATE cuda_${dtype})
endforeach()
