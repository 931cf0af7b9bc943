file(GLOB sources CONFIGURE_DEPENDS *.cc)
doppio_add_test(format_test ${sources})
target_compile_definitions(format_test PRIVATE
  DOPPIO_FIXTURES_DIR="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
add_dependencies(format_test upgrade_net_proto_binary upgrade_net_proto_text
                 upgrade_solver_proto_text)
