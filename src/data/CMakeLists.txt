target_sources(doppio PRIVATE
  batch_feed.cc cifar10.cc datum.cc gzip_reader.cc image_mean.cc lmdb_store.cc lmdb_writer.cc
  mnist.cc prefetcher.cc record_reader.cc sampler.cc store.cc)
target_link_libraries(doppio PRIVATE PkgConfig::LMDB ZLIB::ZLIB)
