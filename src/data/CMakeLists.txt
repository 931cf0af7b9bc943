target_sources(doppio PRIVATE
  augment.cc batch_feed.cc cifar10.cc datum.cc datum_source.cc datum_store.cc fingerprint.cc
  gzip_reader.cc hdf5_source.cc image.cc image_bmp.cc image_codecs.cc image_datum.cc image_fitter.cc
  image_folders.cc image_jpeg.cc image_list.cc image_mean.cc image_orientation.cc image_png.cc
  image_pnm.cc image_set.cc image_tiff.cc image_webp.cc leveldb_env.cc leveldb_sink.cc
  leveldb_store.cc list_source.cc listed_file.cc lmdb_free_pages.cc lmdb_sink.cc lmdb_store.cc
  mnist.cc prefetcher.cc record_reader.cc record_source.cc resize.cc sampler.cc store.cc
  store_index.cc store_keys.cc store_writer.cc stored_images.cc text_lines.cc window_file.cc
  window_source.cc)
target_link_libraries(doppio PRIVATE JPEG::JPEG leveldb::leveldb PkgConfig::LMDB PkgConfig::WEBP
                                     PNG::PNG TIFF::TIFF ZLIB::ZLIB)
