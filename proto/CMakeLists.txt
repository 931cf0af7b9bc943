protobuf_generate_cpp(proto_sources proto_headers caffe.proto control.proto onnx_model.proto
                      snapshot.proto tensorboard.proto)
add_library(doppio_proto OBJECT ${proto_sources})
target_include_directories(doppio_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(doppio_proto PUBLIC protobuf::libprotobuf)
target_compile_options(doppio_proto PRIVATE -w -O1)
add_custom_target(proto_headers DEPENDS ${proto_headers})
