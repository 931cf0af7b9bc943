target_sources(doppio PRIVATE
  arguments.cc command_line.cc devices.cc doctor.cc failure_notice.cc flags.cc gpu_choice.cc
  input_shapes.cc launch.cc ranktable.cc signals.cc verbs.cc)
