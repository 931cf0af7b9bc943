target_sources(doppio PRIVATE
  layer.cc net.cc net_blobs.cc net_weights.cc session.cc solver.cc solver_steps.cc)
