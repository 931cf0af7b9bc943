target_sources(doppio PRIVATE importing.cc)
