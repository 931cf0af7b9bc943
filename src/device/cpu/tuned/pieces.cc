#include "device/cpu/tuned/pieces.h"

#include <omp.h>

#include <algorithm>
#include <utility>

namespace doppio::tuned {
namespace {

// While one lives, libraries that the calling thread uses see no other threads.
class OneLibraryThread {
 public:
  OneLibraryThread() { omp_set_num_threads(1); }
  OneLibraryThread(const OneLibraryThread&) = delete;
  OneLibraryThread& operator=(const OneLibraryThread&) = delete;
  ~OneLibraryThread() { omp_set_num_threads(before_); }

 private:
  int before_ = omp_get_max_threads();
};

// The workspace has, for each piece, its term of the sum and then its kernel's workspace.
struct PieceRunner {
  void operator()(const Operands& m) const {
    const int count = static_cast<int>(pieces.size());
    ForEachPart(count, [&](int index) { RunPiece(m, index); });
    ParallelFor(count, sum_floats, RoundUp(CeilDiv(kElementGrain, count), 16), [&](Share share) {
      float* total = m.out() + share.begin;
      for (int index = 1; index < count; ++index) {
        simd->elementwise.combine(share.size(), total, 1,
                                  m.workspace + index * piece_floats + share.begin, 1, false,
                                  total);
      }
    });
  }

  void RunPiece(const Operands& m, int index) const {
    const Piece& piece = pieces[index];
    std::vector<std::byte*> inputs(m.inputs.begin(), m.inputs.end());
    for (size_t i = 0; i < std::min(inputs.size(), piece.input_offsets.size()); ++i) {
      if (inputs[i] != nullptr) inputs[i] += piece.input_offsets[i] * sizeof(float);
    }
    float* own = m.workspace + index * piece_floats;
    auto* output = reinterpret_cast<std::byte*>(
        sum_floats > 0 && index > 0 ? own : m.out() + piece.output_offset);
    const OneLibraryThread alone;
    kernels[index].run({{inputs, {&output, 1}, own + RoundUp(sum_floats, 16)}, m.state});
  }

  const simd::Kernels* simd;
  std::vector<Piece> pieces;
  int64_t sum_floats;
  std::vector<Kernel> kernels;
  int64_t piece_floats = 0;
};

}  // namespace

Kernel KernelOfPieces(const KernelRequest& request, const std::vector<Piece>& pieces,
                      int64_t sum_floats) {
  const OneLibraryThread alone;
  PieceRunner runner{&request.simd(), pieces, sum_floats};
  int64_t most = 0;
  for (Piece& piece : runner.pieces) {
    const Kernel& kernel = runner.kernels.emplace_back(std::exchange(piece.make, nullptr)());
    most = std::max(most, kernel.workspace_floats);
  }
  runner.piece_floats = RoundUp(sum_floats, 16) + RoundUp(most, 16);
  Kernel whole{{}, std::ssize(pieces) * runner.piece_floats, runner.kernels[0].algorithm};
  whole.run = std::move(runner);
  return whole;
}

}  // namespace doppio::tuned
