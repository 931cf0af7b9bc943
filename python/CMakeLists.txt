# The package `doppio`, and `caffe`, its other name. pip builds them through pyproject.toml; a plain
# build leaves them in build/python.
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

# caffe_pb2.py makes its classes from this descriptor of the schema.
set(descriptor ${CMAKE_CURRENT_BINARY_DIR}/doppio/proto/caffe.desc)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/doppio/proto)
add_custom_command(OUTPUT ${descriptor}
  COMMAND protobuf::protoc --descriptor_set_out=${descriptor} caffe.proto
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/proto
  DEPENDS ${PROJECT_SOURCE_DIR}/proto/caffe.proto VERBATIM)
add_custom_target(doppio_python_schema DEPENDS ${descriptor})
add_dependencies(doppio_python doppio_python_schema)

set(version_module ${CMAKE_CURRENT_BINARY_DIR}/doppio/_version.py)
file(CONFIGURE OUTPUT ${version_module} CONTENT "__version__ = \"${PROJECT_VERSION}\"\n")

if(SKBUILD)
  install(TARGETS doppio_python DESTINATION .)
  install(FILES ${version_module} DESTINATION .)
  install(FILES ${descriptor} DESTINATION proto)
else()
  file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
       caffe/*.py doppio/*.py)
  foreach(module ${modules})
    configure_file(${module} ${module} COPYONLY)
  endforeach()
endif()
