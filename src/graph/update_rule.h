#pragma once

namespace doppio {

// How a solver turns a gradient into a change of the weights.
struct UpdateRule {
  enum class Kind { kSgd, kNesterov, kAdaGrad, kRmsProp, kAdaDelta, kAdam };
  Kind kind = Kind::kSgd;
  float momentum = 0;
  float square_decay = 0;  // RMSProp's rms_decay or Adam's momentum2.
  float delta = 0;
  float weight_decay = 0;
  bool l1_decay = false;
  float clip_norm = -1;    // The bound on the norm of the sum over all shards, unless negative.
  bool keep_step = false;  // Leave each weight's change in its gradient, for snapshot_diff.
};

// How many values of history a rule keeps for each weight.
constexpr int HistoryDepth(UpdateRule::Kind kind) {
  return kind == UpdateRule::Kind::kAdaDelta || kind == UpdateRule::Kind::kAdam ? 2 : 1;
}

}  // namespace doppio
