target_sources(doppio PRIVATE
  evaluation.cc model.cc monitor.cc net.cc net_inputs.cc parameter_values.cc rate_schedule.cc report.cc scoring.cc
  snapshots.cc solver.cc solver_settings.cc stepper.cc timing.cc)
