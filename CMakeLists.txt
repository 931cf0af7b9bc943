cmake_minimum_required(VERSION 3.22)
project(Doppio VERSION 0.1.0 LANGUAGES C CXX)

option(BUILD_TESTING "Build the tests" ON)
option(DOPPIO_WERROR "Treat compiler warnings as errors" OFF)
set(DOPPIO_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize")

include(cmake/CompilerOptions.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Cuda.cmake)

add_subdirectory(proto)
add_subdirectory(src)
add_subdirectory(tools)

if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()
