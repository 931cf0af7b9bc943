# The package `doppio`, and `caffe`, its other name. pip builds them through pyproject.toml; a plain
# build leaves them in build/python.

# caffe_pb2.py makes its classes from this descriptor of the schema.
set(descriptor ${CMAKE_CURRENT_BINARY_DIR}/doppio/proto/caffe.desc)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/doppio/proto)
add_custom_command(OUTPUT ${descriptor}
  COMMAND protobuf::protoc --descriptor_set_out=${descriptor} caffe.proto
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/proto
  DEPENDS ${PROJECT_SOURCE_DIR}/proto/caffe.proto VERBATIM)
add_custom_target(doppio_python_schema ALL DEPENDS ${descriptor})

set(version_module ${CMAKE_CURRENT_BINARY_DIR}/doppio/_version.py)
file(CONFIGURE OUTPUT ${version_module} CONTENT "__version__ = \"${PROJECT_VERSION}\"\n")

# The programs run Python layers in any interpreter, with the modules that are pure Python. So those
# are in every build and every installed tree.
if(SKBUILD)
  set(package .)
  set(need REQUIRED)
else()
  set(package ${CMAKE_INSTALL_LIBDIR}/doppio/python/doppio)
  file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
       caffe/*.py doppio/*.py)
  foreach(module ${modules})
    configure_file(${module} ${module} COPYONLY)
  endforeach()
  install(DIRECTORY caffe doppio DESTINATION ${CMAKE_INSTALL_LIBDIR}/doppio/python
          FILES_MATCHING PATTERN *.py PATTERN __pycache__ EXCLUDE)
endif()
install(FILES ${version_module} DESTINATION ${package})
install(FILES ${descriptor} DESTINATION ${package}/proto)

if(DOPPIO_SANITIZE)
  return()  # An interpreter cannot load a sanitized module.
endif()
find_package(Python3 3.10 ${need} COMPONENTS Interpreter Development.Module)
if(Python3_FOUND)
  find_package(pybind11 2.9 CONFIG ${need})
endif()
if(NOT pybind11_FOUND)
  message(STATUS "Python's Net and Solver: not built (no Python 3.10 with headers, or no pybind11)")
  return()
endif()

Python3_add_library(doppio_python MODULE WITH_SOABI bindings.cc)
add_dependencies(doppio_python doppio_python_schema)
target_link_libraries(doppio_python PRIVATE doppio pybind11::headers)
target_compile_options(doppio_python PRIVATE -O1)
set_target_properties(doppio_python PROPERTIES
  OUTPUT_NAME _core CXX_VISIBILITY_PRESET hidden INSTALL_RPATH $ORIGIN/${CMAKE_INSTALL_LIBDIR}
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/doppio)
if(SKBUILD)
  install(TARGETS doppio_python DESTINATION .)
endif()
