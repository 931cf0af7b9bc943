target_sources(doppio_sim PRIVATE
  arithmetic.cc cublas.cc cudnn.cc cudnn_engines.cc cudnn_graphs.cc cudnn_schema.cc)
target_link_libraries(doppio_sim PRIVATE PkgConfig::OPENBLAS)

doppio_add_test(cuda_libraries_test convolution_test.cc product_test.cc stand_ins_test.cc)
target_link_libraries(cuda_libraries_test PRIVATE doppio_cuda_libraries doppio_sim)

doppio_add_test(real_cuda_libraries_test real_libraries_test.cc)
target_link_libraries(real_cuda_libraries_test PRIVATE doppio_cuda_libraries ${CUDNN_LIBRARY}
                                                       CUDA::cublasLt)
