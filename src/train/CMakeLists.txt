target_sources(doppio PRIVATE batching.cc reproducible.cc)
target_sources(doppio PRIVATE
  batch_files.cc caller_inputs.cc check_model.cc check_training.cc data_survey.cc evaluation.cc
  feature_sinks.cc features.cc forward_pass.cc host_memory.cc label_check.cc memory_need.cc
  model.cc monitor.cc net.cc net_inputs.cc net_summary.cc parameter_values.cc preflight.cc
  profile.cc rate_schedule.cc report.cc same_job.cc scoring.cc snapshots.cc solver.cc
  solver_settings.cc step_trace.cc stepper.cc timing.cc trace_file.cc work.cc zero_weights.cc)
target_sources(doppio PRIVATE speedometer.cc time_report.cc)
target_sources(doppio PRIVATE divergence.cc probes.cc requests.cc resumption.cc)
