# The package `doppio`. pip builds it through pyproject.toml; a plain build leaves it in
# build/python, for the tests.
if(SKBUILD)
  set(need REQUIRED)
elseif(DOPPIO_SANITIZE)
  return()  # An interpreter cannot load a sanitized module.
endif()
find_package(Python3 3.10 ${need} COMPONENTS Interpreter Development.Module)
if(Python3_FOUND)
  find_package(pybind11 2.9 CONFIG ${need})
endif()
if(NOT pybind11_FOUND)
  message(STATUS "Python package: not built (no Python 3.10 with its headers, or no pybind11)")
  return()
endif()

Python3_add_library(doppio_python MODULE WITH_SOABI bindings.cc)
target_link_libraries(doppio_python PRIVATE doppio pybind11::headers)
target_compile_options(doppio_python PRIVATE -O1)
set_target_properties(doppio_python PROPERTIES
  OUTPUT_NAME _core CXX_VISIBILITY_PRESET hidden INSTALL_RPATH $ORIGIN/${CMAKE_INSTALL_LIBDIR}
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/doppio)

if(SKBUILD)
  install(TARGETS doppio_python DESTINATION .)
else()
  file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} doppio/*.py)
  foreach(module ${modules})
    configure_file(${module} ${module} COPYONLY)
  endforeach()
endif()
