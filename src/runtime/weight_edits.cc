#include "runtime/weight_edits.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <map>
#include <sstream>
#include <utility>

namespace doppio {
namespace {

bool HoldsAlready(const Job& job, Range range, std::span<const float> values) {
  constexpr int64_t kPiece = 1 << 16;  // The copy that the device returns stays in the cache.
  for (int64_t done = 0; done < range.count; done += kPiece) {
    const std::vector<float> piece = job.device.Read(
        Space::kParameters, {range.begin + done, std::min(kPiece, range.count - done)});
    if (std::memcmp(piece.data(), &values[done], piece.size() * sizeof(float)) != 0) return false;
  }
  return true;
}

std::string BytesOfBlob(const Job& job, Space space, int index) {
  const std::vector<float> values = job.device.Read(space, job.parameters[index].range);
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
}

// Each text lists a rank's edits as pairs of a parameter and a hash. Returns pairs of a parameter
// and the rank that must send it, for those that some rank lacks.
std::string ChooseSenders(const Job& job, Space space, const std::vector<std::string>& texts) {
  struct Edit {
    size_t hash = 0;
    size_t first_rank = 0;
    size_t ranks = 0;
  };
  std::map<int, Edit> edits;
  for (size_t rank = 0; rank < texts.size(); ++rank) {
    std::istringstream text(texts[rank]);
    int index = 0;
    for (size_t hash = 0; text >> index >> hash;) {
      Edit& edit = edits.try_emplace(index, Edit{hash, rank}).first->second;
      ++edit.ranks;
      if (edit.hash == hash) continue;
      const Parameter& parameter = job.parameters[index];
      throw Error(
          "",
          fmt::format("ranks {} and {} have written different {} into blob {} of layer "
                      "\"{}\", but all ranks train one model",
                      edit.first_rank, rank, space == Space::kParameters ? "weights" : "gradients",
                      parameter.position, parameter.layer),
          "make the edit on one rank only, or the same edit on each");
    }
  }
  std::string senders;
  for (const auto& [index, edit] : edits) {
    if (edit.ranks < texts.size()) senders += fmt::format("{} {} ", index, edit.first_rank);
  }
  return senders;
}

}  // namespace

void EditParameter(Job& job, int index, std::span<const float> values) {
  const Range range = job.parameters[index].range;
  if (HoldsAlready(job, range, values)) return;
  job.BeforeWeightsChange();
  ++job.learned_version;
  job.edited_parameters.insert(index);
  job.device.Write(Space::kParameters, range.begin, values);
}

void ShareEdits(Job& job, Space space, const std::set<int>& edited) {
  if (job.team.size() == 1) return;
  std::string own;
  for (const int index : edited) {
    own += fmt::format("{} {} ", index, std::hash<std::string>()(BytesOfBlob(job, space, index)));
  }
  std::istringstream senders(job.team.Negotiate(own, [&](const std::vector<std::string>& texts) {
    return std::vector(texts.size(), ChooseSenders(job, space, texts));
  }));
  for (int index = 0, sender = 0; senders >> index >> sender;) {
    const std::string bytes =
        job.team.FirstOf(sender == job.team.rank() ? BytesOfBlob(job, space, index) : "");
    std::vector<float> values(job.parameters[index].range.count);
    std::memcpy(values.data(), bytes.data(), bytes.size());
    if (space == Space::kParameters) {
      EditParameter(job, index, values);
    } else {
      job.device.Write(space, job.parameters[index].range.begin, values);
    }
  }
}

void ShareWeightEdits(Job& job) {
  ShareEdits(job, Space::kParameters, std::exchange(job.edited_parameters, {}));
  job.edited_parameters.clear();  // What the others have sent is no edit of this rank's.
}

}  // namespace doppio
