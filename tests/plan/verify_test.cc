#include "plan/verify.h"

#include <gmock/gmock.h>

#include "support/net_harness.h"
#include "support/net_text.h"

namespace doppio::test {
namespace {

Value& OutputOf(Plan& plan, int step) { return plan.graph.values[plan.node(step).outputs[0]]; }

TEST(Verify, RejectsEachKindOfDamage) {
  // Steps 0 and 1 are the convolutions, which have workspaces.
  const char* settings = "num_output: 4 kernel_size: 3";
  const Plan sound = CompileText(
      Input("x", {2, 3, 8, 8}) + Conv("x", "a", settings) + Conv("a", "b", settings) + Probe("b"),
      PlainCpu(), {.bucket_bytes = 256});
  ASSERT_EQ(Verify(sound), "");
  const struct {
    const char* why;
    void (*damage)(Plan&);
    const char* fault;
  } kCases[] = {
      {"a missing step", [](Plan& p) { p.steps.erase(p.steps.begin()); },
       "step 0 reads a value that is not there"},
      {"a small arena", [](Plan& p) { p.arena_bytes = 64; }, "step 0 writes beyond the arena"},
      {"a negative offset", [](Plan& p) { p.steps[0].workspace_offset = -(1 << 20); },
       "step 0 writes beyond the arena"},
      {"a workspace on an output",
       [](Plan& p) { p.steps[0].workspace_offset = OutputOf(p, 0).offset + 4; },
       "step 0 has outputs that overlap"},
      {"a convolution in place", [](Plan& p) { OutputOf(p, 1).offset = OutputOf(p, 0).offset; },
       "step 1 overwrites an input"},
      {"a blob that is lost before backward reads it",
       [](Plan& p) {
         p.steps[2].workspace_offset = OutputOf(p, 0).offset;
         p.steps[2].kernel.workspace_bytes = 4;
       },
       "reads a value that is not there"},
      {"a result whose memory is reused",
       [](Plan& p) { p.graph.results[0].value = p.node(1).outputs[0]; }, "result probe_b is lost"},
      {"a loss whose memory is reused", [](Plan& p) { p.loss = p.node(1).outputs[0]; },
       "the loss is lost"},
      {"swapped buckets", [](Plan& p) { std::swap(p.buckets.front(), p.buckets.back()); },
       "buckets are out of order"},
      {"a bucket twice", [](Plan& p) { p.buckets.push_back(p.buckets.back()); }, "buckets overlap"},
      {"a missing bucket", [](Plan& p) { p.buckets.pop_back(); }, "is in no bucket"},
      {"a short bucket", [](Plan& p) { --p.buckets[0].range.count; }, "is in no bucket"},
      {"a gradient that nothing computes",
       [](Plan& p) {
         p.contributions.push_back({.range = {1, 3}});
       },
       "no step writes a contribution"},
      {"an early bucket", [](Plan& p) { --p.buckets[0].after_step; }, "does not follow it"},
      {"a bucket that never leaves", [](Plan& p) { p.buckets.back().after_step = p.size(); },
       "does not follow it"},
  };
  for (const auto& [why, damage, fault] : kCases) {
    Plan plan = sound;
    damage(plan);
    EXPECT_THAT(Verify(plan), testing::HasSubstr(fault)) << why;
  }
}

TEST(Verify, RejectsDamageBetweenTwoPartsOrTwoSlices) {
  const char* settings = "num_output: 16 kernel_size: 3";
  const std::string start = Input("x", {64, 3, 64, 64}) + Conv("x", "a", settings);
  const auto first = [](const Plan& plan, std::string_view op) {
    int step = 0;
    while (plan.node(step).name() != op) ++step;
    return step;
  };
  const NetOptions forward{.backward = false};

  Plan parts = CompileText(
      start + Layer("Softmax", "x", "s") + Conv("s", "b", settings) + Layer("Concat", "a b", "y"),
      TunedCpu(), forward);
  Plan::Step& between = parts.steps[first(parts, "Softmax")];
  between.workspace_offset = OutputOf(parts, first(parts, "Convolution")).offset;
  between.kernel.workspace_bytes = 4;
  EXPECT_THAT(Verify(parts), testing::HasSubstr("writes a part of a value that is not there"));

  Plan slices = CompileText(start + Conv("a", "y", settings), TunedCpu(), forward);
  ASSERT_EQ(slices.loops.size(), 1);
  const int step = slices.loops[0].begin;
  slices.steps[step + 1].workspace_offset = slices.steps[step].workspace_offset;
  slices.steps[step + 1].kernel.workspace_bytes = 4;
  EXPECT_THAT(Verify(slices), testing::HasSubstr("overwrites what it needs"));
}

}  // namespace
}  // namespace doppio::test
