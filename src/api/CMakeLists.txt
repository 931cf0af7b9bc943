target_sources(doppio PRIVATE
  last_batch.cc layer.cc net.cc net_weights.cc session.cc solver.cc weight_keeper.cc)
