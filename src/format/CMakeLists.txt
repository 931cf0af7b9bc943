target_sources(doppio PRIVATE atomic_file.cc binary_proto.cc file_kind.cc input_file.cc stored_blob.cc)
