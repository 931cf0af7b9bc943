target_sources(doppio_sim PRIVATE api.cc communicator.cc group.cc)

add_library(doppio_sim_nccl MODULE)
target_link_libraries(doppio_sim_nccl PRIVATE doppio_nccl_objects doppio_sim)
set_target_properties(doppio_sim_nccl PROPERTIES OUTPUT_NAME doppio_nccl
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/sim)
