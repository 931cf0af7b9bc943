target_sources(doppio_sim PRIVATE simulator.cc)
