target_sources(doppio PRIVATE
  batch_files.cc batching.cc caller_inputs.cc check_model.cc check_training.cc class_names.cc
  confusion.cc data_survey.cc deployment.cc divergence.cc evaluation.cc exporting.cc
  feature_sinks.cc features.cc forward_pass.cc host_memory.cc label_check.cc log_lines.cc
  memory_need.cc model.cc monitor.cc net.cc net_inputs.cc net_summary.cc parameter_values.cc
  prediction.cc preflight.cc probes.cc profile.cc rate_schedule.cc reproducible.cc requests.cc
  resumption.cc run_report.cc same_job.cc scoring.cc snapshots.cc solver.cc solver_settings.cc
  speedometer.cc step_trace.cc stepper.cc time_report.cc timing.cc trace_file.cc work.cc
  zero_weights.cc
  data_positions.cc prefix_claim.cc rescue.cc run_identity.cc snapshot_choice.cc
  snapshot_content.cc snapshot_room.cc standby.cc carried_state.cc source_links.cc paired_sources.cc source_checks.cc unset_values.cc)
