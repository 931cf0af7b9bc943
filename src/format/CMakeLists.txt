target_sources(doppio PRIVATE
  atomic_file.cc binary_proto.cc binary_weights.cc blob_source.cc csv.cc file_kind.cc file_lock.cc
  fork_batch_norm.cc fork_weights.cc forks.cc hdf5_handle.cc hdf5_reader.cc hdf5_table.cc
  hdf5_weights.cc hdf5_writer.cc input_file.cc input_path.cc json.cc layer_selection.cc
  layer_types.cc message_difference.cc net_definition.cc net_upgrade.cc npy_writer.cc
  old_layer_types.cc old_layers.cc output_guard.cc peek.cc prototxt.cc seal.cc snapshot_series.cc
  solver_definition.cc solver_nets.cc solver_state.cc state_writer.cc stored_blob.cc text_advice.cc
  text_checker.cc text_findings.cc text_origin.cc text_scanner.cc upgrade_files.cc weights.cc
  weights_writer.cc wire_message.cc)
target_link_libraries(doppio PRIVATE HDF5::HDF5 ZLIB::ZLIB)
