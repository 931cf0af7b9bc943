#pragma once

namespace doppio {

// How a solver turns a gradient into a change of the weights.
struct UpdateRule {
  enum class Kind { kSgd, kNesterov, kAdaGrad, kRmsProp, kAdaDelta, kAdam, kAdamW, kLamb, kMuon };
  // What a blob's rate follows: its lr_mult, or the norms of its weights and of its gradient.
  enum class BlobRate { kLrMult, kLars, kLarcScale, kLarcClip };

  Kind kind = Kind::kSgd;
  float momentum = 0;
  float square_decay = 0;  // RMSProp's rms_decay or Adam's momentum2.
  float delta = 0;
  float weight_decay = 0;
  bool l1_decay = false;
  float clip_norm = -1;    // Unless negative, it bounds the norm of the sum over all shards.
  bool keep_step = false;  // Leave each weight's change in its gradient, for snapshot_diff.
  BlobRate blob_rate = BlobRate::kLrMult;
  float trust = 0;  // LARS's and LARC's factor on the ratio of the norms.
  struct Muon {
    int steps = 5;  // Of the Newton-Schulz iteration.
    bool nesterov = true;
    bool normalizes_weights = false;
  };
  Muon muon{};
};

// Factors on a rule's constants that change with the iteration.
struct RuleCorrections {
  float momentum = 1;  // It follows the rate during a warm-up, and is 0 once a rule's time is over.
  float moments = 1;  // It scales the quotient of Adam's two moments, which start biased towards 0.
  float delta = 1;
};

// What one iteration gives a rule.
struct RuleStep {
  float rate = 0;
  RuleCorrections corrections{};
};

// The most rules of one solver, with its own. Each has a place in the state of a step.
inline constexpr int kMostRules = 12;

// Whether a rule keeps Adam's two moments.
constexpr bool HasMoments(UpdateRule::Kind kind) {
  using Kind = UpdateRule::Kind;
  return kind == Kind::kAdam || kind == Kind::kAdamW || kind == Kind::kLamb;
}

// How many values of history a rule keeps for each weight.
constexpr int HistoryDepth(UpdateRule::Kind kind) {
  return kind == UpdateRule::Kind::kAdaDelta || HasMoments(kind) ? 2 : 1;
}

}  // namespace doppio
