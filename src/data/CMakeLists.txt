file(GLOB sources CONFIGURE_DEPENDS *.cc)
target_sources(doppio PRIVATE ${sources})
target_link_libraries(doppio PRIVATE JPEG::JPEG leveldb::leveldb PkgConfig::LMDB PNG::PNG ZLIB::ZLIB)
