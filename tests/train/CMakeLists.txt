doppio_add_test(train_test ranks_test.cc solver_test.cc)
target_link_libraries(train_test PRIVATE doppio_tiny_job)
