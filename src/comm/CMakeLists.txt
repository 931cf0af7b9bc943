target_sources(doppio PRIVATE backoff.cc collective_queue.cc failure_protocol.cc mpi_communicator.cc
                              mpi_mailbox.cc mpi_transport.cc nccl_reducer.cc ordered_queue.cc
                              reducer.cc slice_reducer.cc team.cc)
target_link_libraries(doppio PRIVATE MPI::MPI_CXX OpenMP::OpenMP_CXX)

if(DOPPIO_HAS_CUDA)
  add_subdirectory(nccl)
endif()
