doppio_add_test(cli_test bad_input_test.cc check_test.cc cluster_files_test.cc command_line_test.cc
                gpu_choice_test.cc help_test.cc precision_test.cc)
target_link_libraries(cli_test PRIVATE doppio_command_line doppio_tiny_job HDF5::HDF5)

doppio_add_test(launch_test doctor_test.cc launch_test.cc same_job_test.cc)
target_link_libraries(launch_test PRIVATE doppio_tiny_job)
target_compile_definitions(launch_test PRIVATE DOPPIO_LIBRARY="$<TARGET_FILE:doppio>")

doppio_add_test(preflight_test paired_sources_test.cc unset_values_test.cc)
target_link_libraries(preflight_test PRIVATE doppio_tiny_job)
add_dependencies(preflight_test all_tools)
