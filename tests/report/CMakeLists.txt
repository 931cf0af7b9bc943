doppio_add_test(report_test caffe_log_test.cc page_test.cc report_dir_test.cc)
target_link_libraries(report_test PRIVATE doppio_tiny_job)
