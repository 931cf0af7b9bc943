target_sources(doppio PRIVATE backoff.cc collective_queue.cc failure_protocol.cc nccl_reducer.cc
                              ordered_queue.cc reducer.cc slice_reducer.cc team.cc)
target_link_libraries(doppio PRIVATE OpenMP::OpenMP_CXX)

target_sources(doppio PRIVATE link_survey.cc)
add_subdirectory(mpi)
if(DOPPIO_HAS_CUDA)
  add_subdirectory(nccl)
endif()

target_sources(doppio PRIVATE bf16_sum.cc compressor.cc reduce_options.cc)
target_sources(doppio PRIVATE compress/bf16_compressor.cc compress/bucket_parts.cc
                              compress/low_rank_matrix.cc compress/power_sgd.cc)
# Their loops need the vectoriser, and must give the same bits on CPUs with and without FMA.
set_source_files_properties(bf16_sum.cc compress/low_rank_matrix.cc TARGET_DIRECTORY doppio
  PROPERTIES COMPILE_OPTIONS "$<IF:$<CONFIG:Debug>,-O1,-O3>;-ffp-contract=off")
