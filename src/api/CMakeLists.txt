target_sources(doppio PRIVATE net.cc session.cc solver.cc)
