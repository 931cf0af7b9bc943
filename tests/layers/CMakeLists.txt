file(GLOB sources CONFIGURE_DEPENDS *.cc)
doppio_add_test(layers_test ${sources} ../support/host_layer.cc)
