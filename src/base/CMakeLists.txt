target_sources(doppio PRIVATE buffer.cc error.cc logging.cc shape.cc text.cc)
