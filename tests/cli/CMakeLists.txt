file(GLOB sources CONFIGURE_DEPENDS *.cc)
doppio_add_test(cli_test ${sources})
target_link_libraries(cli_test PRIVATE doppio_tiny_job)
