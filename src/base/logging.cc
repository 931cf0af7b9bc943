#include "base/logging.h"

#include <gflags/gflags.h>
#include <glog/logging.h>

namespace doppio {

void StartLogging(const char* program) {
  // By name, since glog before 0.6 has no such flag, and no year.
  gflags::SetCommandLineOption("log_year_in_prefix", "false");
  // Caffe also leaves log files in /tmp; we write them only where the user names a folder.
  FLAGS_logtostderr = FLAGS_log_dir.empty();
  FLAGS_alsologtostderr = true;
  google::InitGoogleLogging(program);
}

}  // namespace doppio
