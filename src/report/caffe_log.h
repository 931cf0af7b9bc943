#pragma once

#include "format/io/input_file.h"
#include "report/run_record.h"

namespace doppio {

// What a log of `caffe train` tells, be it Doppio's, BVLC's, Intel's or NVIDIA's. Other lines are
// passed over. Where iterations go back, as after resuming, the later ones count. Throws Error if
// it has no iteration.
RunRecord ReadCaffeLog(const InputFile& log);

}  // namespace doppio
