find_package(Python3 3.10 COMPONENTS Interpreter)
if(NOT Python3_FOUND)
  message(STATUS "Without Python 3.10, the tests of launchers are left out")
  return()
endif()

# Each quick case is a CTest test of its own, so that each is reported as skipped or not.
configure_file(register.cmake.in register.cmake @ONLY)
set_directory_properties(PROPERTIES TEST_INCLUDE_FILES ${CMAKE_CURRENT_BINARY_DIR}/register.cmake)
