doppio_add_test(layers_test
  bad_nets_test.cc build_net_test.cc data_layers_test.cc fillers_test.cc manual_test.cc
  ssd_test.cc ../support/host_layer.cc)
set_property(SOURCE manual_test.cc PROPERTY COMPILE_DEFINITIONS
             DOPPIO_LAYERS_PAGE="${PROJECT_SOURCE_DIR}/docs/reference/layers.md")
