doppio_add_test(base_test base_test.cc json_test.cc progress_line_test.cc)
