target_sources(doppio PRIVATE
  build_net.cc fillers.cc layer_builder.cc parameter_binder.cc registry.cc window_field.cc
  accuracy.cc batch_norm.cc concat_slice.cc convolution.cc data.cc dropout.cc eltwise.cc
  euclidean_loss.cc inner_product.cc lrn.cc pooling.cc relu.cc reshape.cc scale.cc softmax.cc
  sources.cc)
