doppio_add_test(graph_test graph_test.cc)
