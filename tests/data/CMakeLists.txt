doppio_add_test(data_test batch_feed_test.cc datum_test.cc prefetcher_test.cc sampler_test.cc
                store_test.cc)
target_link_libraries(data_test PRIVATE PkgConfig::LMDB)
