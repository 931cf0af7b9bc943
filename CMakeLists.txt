cmake_minimum_required(VERSION 3.22)
project(Doppio VERSION 0.1.0 LANGUAGES C CXX)

option(BUILD_TESTING "Build the tests" ON)
option(DOPPIO_WERROR "Treat compiler warnings as errors" OFF)
set(DOPPIO_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize")

include(cmake/CompilerOptions.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Cuda.cmake)
include(cmake/Batches.cmake)
include(cmake/PrecompiledHeaders.cmake)

# An installed tree may be moved.
include(GNUInstallDirs)
file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set(CMAKE_INSTALL_RPATH $ORIGIN $ORIGIN/${libraries})
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME main)

add_subdirectory(proto)

# CMake pads a search path that it must rewrite on installing with empty entries, and those make the
# loader take libraries from the working directory. So the build has the installed tree's paths.
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
cmake_path(ABSOLUTE_PATH libraries BASE_DIRECTORY ${PROJECT_BINARY_DIR}/tools NORMALIZE
           OUTPUT_VARIABLE built_libraries)
cmake_path(GET built_libraries PARENT_PATH folder)
file(MAKE_DIRECTORY ${folder})
file(RELATIVE_PATH sources ${folder} ${PROJECT_BINARY_DIR}/src)
file(CREATE_LINK ${sources} ${built_libraries} SYMBOLIC)
add_subdirectory(src)
add_subdirectory(tools)
unset(CMAKE_BUILD_WITH_INSTALL_RPATH)

add_subdirectory(python)
include(cmake/Install.cmake)
include(cmake/Package.cmake)

if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()
