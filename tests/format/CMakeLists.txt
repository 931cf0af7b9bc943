doppio_add_test(format_test
  atomic_file_test.cc fork_batch_norm_test.cc forks_test.cc net_test.cc prototxt_test.cc
  snapshot_test.cc solver_test.cc)
target_compile_definitions(format_test PRIVATE
  DOPPIO_FIXTURES_DIR="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
add_dependencies(format_test upgrade_net_proto_binary upgrade_net_proto_text
                 upgrade_solver_proto_text)
