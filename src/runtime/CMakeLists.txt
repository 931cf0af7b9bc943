target_sources(doppio PRIVATE
  backward_pass.cc batch_files.cc batching.cc blob_store.cc caller_feed.cc data_survey.cc devices.cc
  evaluation.cc executor.cc feed.cc gpu_choice.cc host_memory.cc job.cc memory_need.cc net.cc
  net_choice.cc open_job.cc paired_sources.cc parameter_values.cc plan_cache.cc reproducible.cc
  same_settings.cc segment.cc source_checks.cc source_links.cc step_trace.cc stepper.cc
  store_feed.cc tensor.cc)
