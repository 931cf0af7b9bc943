add_executable(world_probe world_probe.cc)
target_link_libraries(world_probe PRIVATE doppio OpenMP::OpenMP_CXX)

doppio_add_test(world_test cores_test.cc rank_table_test.cc route_test.cc world_test.cc
                job_key_test.cc)
add_dependencies(world_test world_probe)
target_compile_definitions(world_test PRIVATE WORLD_PROBE="$<TARGET_FILE:world_probe>")
