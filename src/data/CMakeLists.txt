target_sources(doppio PRIVATE
  batch_feed.cc datum.cc lmdb_store.cc lmdb_writer.cc prefetcher.cc record_reader.cc sampler.cc
  store.cc)
target_link_libraries(doppio PRIVATE PkgConfig::LMDB)
