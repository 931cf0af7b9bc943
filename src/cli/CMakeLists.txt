target_sources(doppio PRIVATE
  arguments.cc command_line.cc devices.cc flags.cc gpu_choice.cc input_shapes.cc verbs.cc)
set_property(SOURCE command_line.cc TARGET_DIRECTORY doppio APPEND
             PROPERTY COMPILE_DEFINITIONS DOPPIO_VERSION="${PROJECT_VERSION}")
