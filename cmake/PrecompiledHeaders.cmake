# Much of a file's compile time goes to the standard library, protobuf and GoogleTest, so their
# headers are compiled once for the product and once for the tests. Every file must still include
# what it uses, which `scripts/full_check.sh alone` checks.
set(DOPPIO_COMMON_HEADERS
  <algorithm> <array> <atomic> <chrono> <cmath> <condition_variable> <deque> <filesystem> <fstream>
  <functional> <future> <list> <map> <memory> <mutex> <numeric> <optional> <ranges> <set> <span>
  <sstream> <string> <thread> <variant> <vector> <fmt/format.h> <fmt/ranges.h> <glog/logging.h>
  <caffe.pb.h>)

# A precompiled header serves only files that are compiled as it was. So programs are compiled like
# libraries, and all its users take their flags from one target.
set(CMAKE_CXX_COMPILE_OPTIONS_PIE ${CMAKE_CXX_COMPILE_OPTIONS_PIC})
add_library(doppio_common_flags INTERFACE)
target_include_directories(doppio_common_flags SYSTEM INTERFACE ${PROJECT_BINARY_DIR}/proto)
target_link_libraries(doppio_common_flags INTERFACE
  fmt::fmt glog::glog OpenMP::OpenMP_CXX protobuf::libprotobuf Threads::Threads)

file(CONFIGURE OUTPUT empty.cc CONTENT "")
add_library(doppio_common_headers OBJECT ${PROJECT_BINARY_DIR}/empty.cc)
target_link_libraries(doppio_common_headers PRIVATE doppio_common_flags)
target_precompile_headers(doppio_common_headers PRIVATE ${DOPPIO_COMMON_HEADERS})
add_dependencies(doppio_common_headers proto_headers)

function(doppio_use_common_headers target)
  target_link_libraries(${target} PRIVATE doppio_common_flags)
  target_precompile_headers(${target} REUSE_FROM doppio_common_headers)
endfunction()
