if(MSVC OR NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  message(WARNING "The cpu backend is left out: it needs the vector extensions of GCC or Clang.")
  return()
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-O3 -ffp-contract=fast -Wall -Wextra)
# On Arm, GCC's early scheduling hoists loads until the block of sums no longer fits the registers.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)

pybind11_add_module(_cpu NO_EXTRAS bindings.cpp plan.cpp)
install(TARGETS _cpu DESTINATION volterra)

# With GCC the module shares torch's OpenMP threads. Clang would bring a second runtime, which crashes on
# macOS, so it starts threads of its own.
find_package(Threads REQUIRED)
target_link_libraries(_cpu PRIVATE Threads::Threads)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND NOT APPLE)
  find_package(OpenMP COMPONENTS CXX)
  target_link_libraries(_cpu PRIVATE $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX>)
endif()

set(widths 128)
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" VOLTERRA_X86)
if(VOLTERRA_X86)
  list(APPEND widths 256 512)
  target_compile_definitions(_cpu PRIVATE VOLTERRA_X86)
endif()

foreach(real float double)
  foreach(bits ${widths})
    set(variant ${real}_${bits})
    add_library(cpu_${variant} OBJECT kernels.cpp)
    target_compile_definitions(
      cpu_${variant} PRIVATE VOLTERRA_REAL=${real} VOLTERRA_BITS=${bits} VOLTERRA_VARIANT=${variant})
    target_link_libraries(_cpu PRIVATE cpu_${variant})
  endforeach()
endforeach()
