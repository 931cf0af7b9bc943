add_library(doppio_tool_main OBJECT tool_main.cc)
target_link_libraries(doppio_tool_main PUBLIC doppio)

foreach(tool compute_image_mean convert_cifar_data convert_mnist_data)
  add_executable(${tool} ${tool}.cc)
  target_link_libraries(${tool} PRIVATE doppio_tool_main)
endforeach()

add_executable(caffe caffe.cc)
target_link_libraries(caffe PRIVATE doppio)
if(DOPPIO_HAS_CUDA)
  add_dependencies(caffe doppio_cuda doppio_nccl)  # It loads them when a GPU is asked for.
endif()
