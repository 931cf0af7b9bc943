#pragma once

namespace doppio {

// `caffe ranktable`: prints a rank table for --hosts, or with --topology the node rank of each
// host. It joins no job. Throws Error.
void PrintRankTable();

}  // namespace doppio
