target_sources(doppio PRIVATE filler.cc gradients.cc graph.cc ops.cc parameters.cc tensor_spec.cc)
