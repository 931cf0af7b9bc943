file(GLOB sources CONFIGURE_DEPENDS *.cc)
doppio_add_test(data_test ${sources})
target_link_libraries(data_test PRIVATE doppio_tiny_job HDF5::HDF5 leveldb::leveldb PkgConfig::LMDB
                                        ZLIB::ZLIB)
