# Objects, so that the tests can link the same code with a stand-in for NCCL.
add_library(doppio_nccl_objects OBJECT communicator.cc settings.cc)
set_target_properties(doppio_nccl_objects PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(doppio_nccl_objects PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(doppio_nccl_objects PUBLIC doppio_cuda_headers)

add_library(doppio_nccl MODULE)
target_link_libraries(doppio_nccl PRIVATE doppio_nccl_objects ${NCCL_LIBRARY})
set_target_properties(doppio_nccl PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/src)
