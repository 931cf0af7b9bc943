target_sources(doppio PRIVATE
  accuracy.cc activations.cc argmax.cc axpy.cc batch_norm.cc build_net.cc class_losses.cc
  concat_slice.cc convolution.cc data.cc data_source.cc data_transform.cc detection_output.cc
  detector.cc dropout.cc eltwise.cc embed.cc fillers.cc hdf5_output.cc host_layer.cc im2col.cc index_table.cc
  inner_product.cc layer_builder.cc loss_settings.cc lrn.cc mix.cc pair_losses.cc parameter_binder.cc
  pooling.cc prior_box.cc python.cc python_process.cc
  recurrent.cc reduction.cc registry.cc reorder.cc resampling.cc reshape.cc
  sample_norms.cc scale.cc softmax.cc sources.cc sweep.cc unknown_type.cc views.cc window_data.cc
  window_field.cc)
