#pragma once

#include "format/io/input_file.h"
#include "report/run_record.h"

namespace doppio {

// Parses a log of `caffe train` from Doppio or from BVLC's, Intel's or NVIDIA's Caffe. Unknown
// lines are skipped. Where iterations go back, as after resuming, the later lines count. Throws
// Error if the log has no iteration.
RunRecord ReadCaffeLog(const InputFile& log);

}  // namespace doppio
