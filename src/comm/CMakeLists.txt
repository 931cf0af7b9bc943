target_sources(doppio PRIVATE backoff.cc collective_queue.cc failure_protocol.cc nccl_reducer.cc
                              ordered_queue.cc reducer.cc slice_reducer.cc team.cc)
target_link_libraries(doppio PRIVATE OpenMP::OpenMP_CXX)

add_subdirectory(mpi)
if(DOPPIO_HAS_CUDA)
  add_subdirectory(nccl)
endif()
