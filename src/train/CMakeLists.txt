target_sources(doppio PRIVATE
  batch_files.cc batching.cc caller_inputs.cc carried_state.cc check_model.cc check_training.cc
  class_names.cc confusion.cc data_positions.cc data_survey.cc deployment.cc divergence.cc
  evaluation.cc exporting.cc feature_sinks.cc features.cc forward_pass.cc host_memory.cc
  label_check.cc log_lines.cc memory_need.cc model.cc monitor.cc net.cc net_inputs.cc net_summary.cc
  paired_sources.cc parameter_values.cc prediction.cc prefix_claim.cc preflight.cc probes.cc
  profile.cc rate_schedule.cc reproducible.cc requests.cc rescue.cc resumption.cc run_identity.cc
  run_report.cc same_job.cc scoring.cc snapshot_choice.cc snapshot_content.cc snapshot_room.cc
  snapshots.cc solver.cc solver_settings.cc source_checks.cc source_links.cc speedometer.cc
  standby.cc step_trace.cc stepper.cc time_report.cc timing.cc trace_file.cc unset_values.cc work.cc
  zero_weights.cc)
