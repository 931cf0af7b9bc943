target_sources(doppio PRIVATE
  backoff.cc bucket_line.cc collective_queue.cc communicator.cc failure_protocol.cc lifeline.cc
  link_survey.cc loss.cc quick_wakeup.cc
  nccl_reducer.cc ordered_queue.cc place.cc reply.cc team.cc texts.cc waits.cc watchdog.cc
  join/addresses.cc join/join.cc join/layout.cc join/links.cc join/master.cc
  join/message_rendezvous.cc join/pmi_rendezvous.cc join/rank_zero_rendezvous.cc
  join/torch_store.cc join/wording.cc
  net/doorman.cc net/interfaces.cc net/socket.cc
  reduce/collectives.cc reduce/host_board.cc reduce/reducer.cc reduce/shared_file.cc
  reduce/terms.cc)
target_link_libraries(doppio PRIVATE OpenMP::OpenMP_CXX OpenSSL::Crypto)

add_subdirectory(gloo)
add_subdirectory(mpi)
if(DOPPIO_HAS_CUDA)
  add_subdirectory(nccl)
endif()

target_sources(doppio PRIVATE tree_exchange.cc reduce/shard_tree.cc reduce/tree_reducer.cc)
target_sources(doppio PRIVATE bf16_sum.cc compressor.cc reduce_options.cc)
target_sources(doppio PRIVATE compress/bf16_compressor.cc compress/bucket_parts.cc compress/remainders.cc
                              compress/low_rank_matrix.cc compress/power_sgd.cc)
target_sources(doppio PRIVATE join/binding.cc mpi/tcp_interfaces.cc)
# Their loops need the vectoriser, and must give the same bits on CPUs with and without FMA.
set_source_files_properties(bf16_sum.cc compress/low_rank_matrix.cc TARGET_DIRECTORY doppio
  PROPERTIES SKIP_PRECOMPILE_HEADERS ON
             COMPILE_OPTIONS "$<IF:$<CONFIG:Debug>,-O1,-O3>;-ffp-contract=off")
# Its kernel headers clash with libc's.
set_source_files_properties(quick_wakeup.cc TARGET_DIRECTORY doppio
  PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
