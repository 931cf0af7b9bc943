#pragma once

#include <cmath>
#include <cstdint>

#include "device/update_step.h"
#include "graph/ops/update.h"

// Muon's arithmetic on single floats, for both devices. Its direction Y is kept with the longer
// axis first, so that a step of the Newton-Schulz iteration is G = Y^T Y and then Y = Y (a I + b G
// + c G G), with no transposition between two steps.
namespace doppio {

// A blob as a matrix: its first axis against all others.
struct MuonShape {
  explicit MuonShape(const ops::SolverUpdate::Segment& segment)
      : rows(segment.rows),
        columns(segment.range.count / segment.rows),
        step_factor(is_wide() ? 1
                              : std::sqrt(static_cast<float>(rows) / static_cast<float>(columns))),
        unit_norm(std::sqrt(static_cast<float>(rows))) {}

  constexpr bool is_wide() const { return rows <= columns; }  // Y is then the transpose.
  constexpr int64_t long_side() const { return is_wide() ? columns : rows; }
  constexpr int64_t short_side() const { return is_wide() ? rows : columns; }

  int64_t rows;
  int64_t columns;
  float step_factor;
  float unit_norm;  // The blob's norm if each row had length 1.
};

// Moves the history on, and returns the direction before it is made orthogonal.
constexpr float MuonDirection(const UpdateRule& rule, float gradient, float& history) {
  history = rule.momentum * history + gradient;
  return rule.muon.nesterov ? gradient + rule.momentum * history : history;
}

// The factor that brings all singular values of a direction of that norm below 1.
constexpr float MuonStartFactor(float norm) { return 1 / (norm + 1e-7F); }

// An element of a I + b G + c G G, with the coefficients of Jordan et al. (2024).
constexpr float MuonPolynomial(bool on_diagonal, float gram, float gram_squared) {
  return (on_diagonal ? 3.4445F : 0) + (-4.7750F * gram + 2.0315F * gram_squared);
}

// The factor on a blob's weights before the step, given their norm.
constexpr float MuonWeightFactor(const UpdateRule& rule, const RuleCorrections& corrections,
                                 const MuonShape& shape, float norm) {
  const bool acts = rule.muon.normalizes_weights && corrections.momentum != 0 && norm > 0;
  return acts ? shape.unit_norm / norm : 1;
}

// The new value of `weight`, which has been multiplied by MuonWeightFactor.
constexpr float MuonWeight(const UpdateRule& rule, const MuonShape& shape, float rate, float decay,
                           float weight, float direction) {
  return weight - rate * (shape.step_factor * direction + DecayOf(rule, decay, weight));
}

}  // namespace doppio
