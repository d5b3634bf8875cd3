# Both extensions are optional: without a compiler the package still installs, with its plain backends.
cmake_minimum_required(VERSION 3.26)
project(volterra LANGUAGES NONE)

include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  message(WARNING "No C++ compiler was found, so the cpu and cuda backends are left out.")
  return()
endif()
enable_language(CXX)

find_package(Python COMPONENTS Interpreter Development.Module)
if(NOT Python_Development.Module_FOUND)
  message(WARNING "Python's headers were not found, so the cpu and cuda backends are left out.")
  return()
endif()
find_package(pybind11 CONFIG REQUIRED)

include_directories(csrc)
add_subdirectory(csrc/cpu)
add_subdirectory(csrc/cuda)
