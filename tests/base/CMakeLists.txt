doppio_add_test(base_test base_test.cc)
