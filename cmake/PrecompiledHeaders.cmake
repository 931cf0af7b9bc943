# Most of a file's compile time goes to the standard library, protobuf and GoogleTest, so their
# headers are compiled once for the product and once for the tests. Every file must still include
# what it uses: the linter reads each without them.
set(DOPPIO_COMMON_HEADERS
  <algorithm> <array> <atomic> <chrono> <cmath> <condition_variable> <deque> <filesystem> <fstream>
  <functional> <future> <list> <map> <memory> <mutex> <numeric> <optional> <ranges> <set> <span>
  <sstream> <string> <thread> <variant> <vector> <fmt/format.h> <fmt/ranges.h> <glog/logging.h>
  <caffe.pb.h>)
