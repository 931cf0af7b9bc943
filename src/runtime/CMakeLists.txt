target_sources(doppio PRIVATE
  batch_files.cc batching.cc caller_inputs.cc data_survey.cc devices.cc evaluation.cc
  forward_pass.cc gpu_choice.cc host_memory.cc memory_need.cc net.cc net_choice.cc net_inputs.cc
  paired_sources.cc parameter_values.cc reproducible.cc same_settings.cc source_checks.cc
  source_links.cc step_trace.cc stepper.cc)
