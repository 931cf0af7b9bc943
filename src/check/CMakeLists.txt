target_sources(doppio PRIVATE
  check_model.cc check_syntax.cc label_check.cc preflight.cc same_job.cc unset_values.cc
  zero_weights.cc)
