doppio_add_test(data_test
  batch_feed_test.cc datum_test.cc fed_layer.cc image_list_test.cc image_test.cc
  leveldb_store_test.cc listed_sources_test.cc prefetcher_test.cc resize_test.cc sampler_test.cc
  store_test.cc image_formats_test.cc image_part_test.cc labels_and_colors_test.cc)
target_link_libraries(data_test PRIVATE doppio_tiny_job HDF5::HDF5 leveldb::leveldb lmdb::lmdb
                                        PkgConfig::WEBP TIFF::TIFF ZLIB::ZLIB)
add_dependencies(data_test convert_imageset extract_features)
