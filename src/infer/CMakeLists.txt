target_sources(doppio PRIVATE
  class_names.cc deployment.cc exporting.cc feature_sinks.cc features.cc
  image_input.cc image_operands.cc model.cc prediction.cc scoring.cc timing.cc)
