# scripts/install_deps.sh installs all of these on Debian and Ubuntu.
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(fmt REQUIRED)
find_package(Protobuf REQUIRED)
find_package(nlohmann_json 3.9 REQUIRED)
find_package(ZLIB REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(TIFF REQUIRED)
find_package(HDF5 REQUIRED COMPONENTS C HL)

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)

pkg_check_modules(GLOG REQUIRED IMPORTED_TARGET libglog)
pkg_check_modules(GFLAGS REQUIRED IMPORTED_TARGET gflags)
pkg_check_modules(LMDB REQUIRED IMPORTED_TARGET lmdb)
pkg_check_modules(OPENBLAS REQUIRED IMPORTED_TARGET openblas)
pkg_check_modules(WEBP REQUIRED IMPORTED_TARGET libwebp libwebpdemux)

# oneDNN's own CMake package asks for OpenCL on Debian, which its CPU engine does not need.
find_path(DNNL_INCLUDE_DIR dnnl.hpp REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)
add_library(dnnl::dnnl UNKNOWN IMPORTED)
set_target_properties(dnnl::dnnl PROPERTIES IMPORTED_LOCATION ${DNNL_LIBRARY}
                                            INTERFACE_INCLUDE_DIRECTORIES ${DNNL_INCLUDE_DIR})

# Not every distribution ships LevelDB's CMake package, and none a pkg-config file.
find_path(LEVELDB_INCLUDE_DIR leveldb/db.h REQUIRED)
find_library(LEVELDB_LIBRARY leveldb REQUIRED)
add_library(leveldb::leveldb UNKNOWN IMPORTED)
set_target_properties(leveldb::leveldb PROPERTIES IMPORTED_LOCATION ${LEVELDB_LIBRARY}
                      INTERFACE_INCLUDE_DIRECTORIES ${LEVELDB_INCLUDE_DIR})

# ZeroMQ's pkg-config file would put the folders of its own dependencies on every file's path.
find_path(ZEROMQ_INCLUDE_DIR zmq.h REQUIRED)
find_library(ZEROMQ_LIBRARY zmq REQUIRED)
add_library(zeromq::zeromq UNKNOWN IMPORTED)
set_target_properties(zeromq::zeromq PROPERTIES IMPORTED_LOCATION ${ZEROMQ_LIBRARY}
                      INTERFACE_INCLUDE_DIRECTORIES ${ZEROMQ_INCLUDE_DIR})
