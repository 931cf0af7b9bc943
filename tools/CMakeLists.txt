add_library(doppio_tool_main OBJECT tool_main.cc)
target_link_libraries(doppio_tool_main PUBLIC doppio)

file(GLOB tools CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
list(TRANSFORM tools REPLACE "\\.cc$" "")
list(REMOVE_ITEM tools caffe tool_main)
add_custom_target(all_tools)
add_dependencies(all_tools caffe ${tools})
foreach(tool ${tools})
  add_executable(${tool} ${tool}.cc)
  target_link_libraries(${tool} PRIVATE doppio_tool_main)
endforeach()

add_executable(caffe caffe.cc)
target_link_libraries(caffe PRIVATE doppio)
if(DOPPIO_HAS_CUDA)
  add_dependencies(caffe doppio_cuda doppio_nccl)  # It loads them when a GPU is asked for.
endif()
