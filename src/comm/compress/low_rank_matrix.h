#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/random.h"

namespace doppio {

// One host's side of PowerSGD for one matrix. The sum M of the hosts' matrices is taken for P Q^T,
// from one round of power iteration: P = M Q, made orthonormal, then Q = M^T P. Both products are
// linear in M, so each host computes its share and only those are added. Q starts the next step's
// round, and what a host's share leaves out is added to its next gradient.
//
// A step is the three calls in their order. Gradients are row-major; P and Q are stored column by
// column. All that follows from the sums has the same bits on every kind of CPU.
class LowRankMatrix {
 public:
  // All hosts pass the same values.
  LowRankMatrix(int64_t rows, int64_t columns, int64_t rank, RandomStream random);

  int64_t p_count() const { return rows_ * rank_; }
  int64_t q_count() const { return columns_ * rank_; }

  void ShareOfP(std::span<const float> gradient, std::span<float> p);
  void ShareOfQ(std::span<const float> summed_p, std::span<float> q);
  // If a sum was not finite, `gradient` becomes NaN, and the next step starts afresh.
  void Expand(std::span<const float> summed_q, std::span<float> gradient);

  // Between steps, Q and the unsent remainder are all that the next step depends on. Q is the same
  // on all hosts.
  std::vector<float> CommonState() const;
  const std::vector<float>& unsent() const { return unsent_; }
  // Takes back Q and the remainder, each only if it has this matrix's size.
  void Restore(std::span<const float> common, std::span<const float> unsent);

 private:
  void PrepareQ();

  int64_t rows_;
  int64_t columns_;
  int64_t rank_;
  RandomStream random_;
  uint64_t draws_ = 0;
  bool p_is_finite_ = true;
  std::vector<float> unsent_;  // During a step, it includes the new gradient.
  std::vector<float> p_;
  std::vector<float> q_;
  std::vector<float> own_q_;
};

}  // namespace doppio
