target_sources(doppio PRIVATE
  confusion.cc critical_path.cc divergence.cc log_lines.cc net_summary.cc probes.cc profile.cc
  speedometer.cc time_report.cc trace_file.cc work.cc)
