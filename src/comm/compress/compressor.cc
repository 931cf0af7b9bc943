#include "comm/compress/compressor.h"

#include <glog/logging.h>

#include <utility>

#include "comm/compress/bf16_compressor.h"
#include "comm/compress/power_sgd.h"

namespace doppio {

std::unique_ptr<Compressor> MakeCompressor(const ReduceOptions& options,
                                           std::vector<GradientMatrix> matrices) {
  if (options.compression == Compression::kBf16) {
    return std::make_unique<Bf16Compressor>(std::move(matrices));
  }
  CHECK(options.compression == Compression::kPowerSgd);
  return std::make_unique<PowerSgd>(std::move(matrices), options.powersgd_rank);
}

}  // namespace doppio
