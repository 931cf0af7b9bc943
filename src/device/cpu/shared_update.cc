#include "device/cpu/shared_update.h"

#include <algorithm>
#include <utility>

namespace doppio {
namespace {

// glibc copies long runs in another way, which is slower on Zen 4.
void CopyInPieces(const float* from, int64_t count, float* to) {
  constexpr int64_t kPiece = 4096;
  for (int64_t done = 0; done < count; done += kPiece) {
    std::copy_n(from + done, std::min(kPiece, count - done), to + done);
  }
}

}  // namespace

std::unique_ptr<SharedUpdate> SharedUpdate::Make(std::unique_ptr<HostRanks> ranks, int threads,
                                                 const Buffer& parameters,
                                                 std::shared_ptr<Buffer>& history) {
  auto update =
      std::make_unique<SharedUpdate>(std::move(ranks), threads, parameters.As<float>().size());
  HostRanks& host = *update->ranks_;
  std::shared_ptr<Buffer> common = host.Allocate(history->size());
  update->draft_history_ = host.Allocate(history->size());
  update->draft_parameters_ = host.Allocate(parameters.size());
  if (!common || !update->draft_history_ || !update->draft_parameters_) return nullptr;
  SetLibraryThreads(threads);
  update->CopyOwnPart(*history, *common);
  host.Barrier();
  history = std::move(common);
  return update;
}

void SharedUpdate::BeginDraft(const Buffer& parameters, const Buffer& history) const {
  CopyOwnPart(parameters, *draft_parameters_);
  CopyOwnPart(history, *draft_history_);
}

// Nobody writes the next draft meanwhile: that needs the next step's gradients, from this rank too.
void SharedUpdate::Commit(const ops::SolverUpdate& update, const Buffer& parameters,
                          std::shared_ptr<Buffer>& history) {
  const float* from = draft_parameters_->As<float>().data();
  float* to = parameters.As<float>().data();
  ParallelFor(threads_, floats_, kElementGrain, [&](Share share) {
    for (const ops::SolverUpdate::Segment& segment : update.segments) {
      const int64_t begin = std::max(segment.range.begin, share.begin);
      const int64_t end = std::min(segment.range.end(), share.end);
      if (begin < end) CopyInPieces(from + begin, end - begin, to + begin);
    }
  });
  std::swap(history, draft_history_);
}

void SharedUpdate::CopyOwnPart(const Buffer& from, const Buffer& to) const {
  const Share own = part().OfFlatBuffer(floats_);
  const std::span<const float> source = from.As<float>();
  ParallelFor(threads_, own.size(), kElementGrain, [&](Share share) {
    for (int64_t at = own.begin + share.begin; at < std::ssize(source); at += floats_) {
      CopyInPieces(&source[at], share.size(), &to.As<float>()[at]);
    }
  });
}

}  // namespace doppio
