# A library of its own, so that a program which links Doppio can have flags of the same names.
add_library(doppio_command_line SHARED
  arguments.cc command_line.cc doctor.cc failure_notice.cc flag_values.cc flags.cc help.cc
  input_shapes.cc launch.cc model_flags.cc plot.cc ranktable.cc signals.cc verb_runs.cc
  verb_table.cc verbs.cc)
target_link_libraries(doppio_command_line PUBLIC doppio)
set_target_properties(doppio_command_line PROPERTIES LIBRARY_OUTPUT_DIRECTORY $<TARGET_FILE_DIR:doppio>)
target_compile_options(doppio_command_line PRIVATE ${DOPPIO_COLD_OPTIONS})
doppio_use_common_headers(doppio_command_line)
doppio_compile_in_batches(doppio_command_line)
