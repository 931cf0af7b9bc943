// The ops on flat buffers. Their segments are cut into chunks, listed in a table on the device, so
// that one launch serves all parameters of a net.

#include <limits>

#include "device/cuda/kernels/indexing.h"
#include "device/formulas.h"
#include "device/update_step.h"

namespace doppio::cuda {
namespace {

using Kind = UpdateRule::Kind;

// What one block of a Map takes.
struct Chunk {
  int64_t begin = 0;
  Index count = 0;
  float lr_mult = 0;
  float decay = 0;  // A running sum's, or a parameter's decay_mult.
  bool has_gradient = false;
};

class ChunkTable {
 public:
  void Add(Range range, Chunk chunk) {
    for (chunk.begin = range.begin; chunk.begin < range.end(); chunk.begin += kMapBlockItems) {
      chunk.count =
          static_cast<Index>(std::min<int64_t>(kMapBlockItems, range.end() - chunk.begin));
      chunks_.push_back(chunk);
    }
    if (items() > std::numeric_limits<int32_t>::max()) {
      throw Error("", "the net has more than 2^31 parameters, which is the limit on a GPU",
                  "make the net smaller, or train it on the CPU");
    }
  }

  int64_t items() const { return std::ssize(chunks_) * kMapBlockItems; }
  std::vector<std::byte> bytes() const {
    const std::span<const std::byte> all = std::as_bytes(std::span(chunks_));
    return {all.begin(), all.end()};
  }

 private:
  std::vector<Chunk> chunks_;
};

// One of the table's items. Those past the end of a short chunk do not exist.
struct Item {
  constexpr Item(const Chunk* chunks, Index i)
      : chunk(chunks[i / kMapBlockItems]),
        exists(i % kMapBlockItems < chunk.count),
        at(chunk.begin + i % kMapBlockItems) {}

  Chunk chunk;
  bool exists;
  int64_t at;
};

const Chunk* ChunksOf(const Operands& m) { return reinterpret_cast<const Chunk*>(m.table); }

struct SquareRoot {
  DOPPIO_DEVICE float operator()(float x) const { return std::sqrt(x); }
};

template <Kind Rule>
void Update(const Operands& m, UpdateRule rule, int64_t items, int64_t floats) {
  const Chunk* chunks = ChunksOf(m);
  const StepState* state = m.state;
  float* weights = m.in_place(0);
  float* gradients = m.in_place(1);
  const float* norm = m.in(2);
  float* history = m.in_place(3);
  Map(m.stream, items, [=] DOPPIO_DEVICE(Index i) {
    constexpr bool kHasSecond = HistoryDepth(Rule) == 2;
    const Item item(chunks, i);
    if (!item.exists || std::isnan(*norm)) return;
    const float weight = weights[item.at];
    const float sign = weight > 0 ? 1.0F : weight < 0 ? -1.0F : 0.0F;
    float gradient = rule.weight_decay * item.chunk.decay * (rule.l1_decay ? sign : weight);
    if (item.chunk.has_gradient)
      gradient += GradientScale(rule.clip_norm, *norm, state->shards) * gradients[item.at];
    float first = history[item.at];
    float second = kHasSecond ? history[floats + item.at] : 0;
    const float step = UpdateStep<Rule>(rule, state->rate * item.chunk.lr_mult, gradient, first,
                                        second, SquareRoot{});
    history[item.at] = first;
    if (kHasSecond) history[floats + item.at] = second;
    weights[item.at] = weight - step;
    if (rule.keep_step) gradients[item.at] = step;
  });
}

}  // namespace

Kernel MakeKernel(const ops::ShardShare& op, const KernelRequest& request) {
  const int64_t count = request.out().count();
  return {[op, count](const Operands& m) {
    const StepState* state = m.state;
    const float* x = m.in(0);
    float* y = m.out();
    Map(m.stream, count, [=] DOPPIO_DEVICE(Index i) {
      y[i] = op.weight * PowerOf(op.decay, state->shards - 1 - state->shard) * x[i];
    });
  }};
}

Kernel MakeKernel(const ops::AddShard& op, const KernelRequest& /*request*/) {
  return {[op](const Operands& m) {
    const StepState* state = m.state;
    float* shard = m.in_place(0) + op.range.begin;
    float* sums = m.in_place(1) + op.range.begin;
    Map(m.stream, op.range.count, [=] DOPPIO_DEVICE(Index i) {
      (state->last_on_rank ? shard : sums)[i] = shard[i] + (state->first_on_rank ? 0 : sums[i]);
    });
  }};
}

Kernel MakeKernel(const ops::GradientNorm& op, const KernelRequest& /*request*/) {
  ChunkTable table;
  for (const Range& range : op.measured) table.Add(range, {.has_gradient = true});
  for (const Range& range : op.checked) table.Add(range, {});
  const Reduction all(1, table.items(), false);
  const bool trains = !op.measured.empty();
  return {[=](const Operands& m) {
            const Chunk* chunks = ChunksOf(m);
            const float* gradients = m.in(0);
            Status* status = m.status;
            float* norm = m.out();
            Reduce(
                m.stream, all, m.workspace,
                [=] DOPPIO_DEVICE(Index, Index i) {
                  const Item item(chunks, i);
                  const float value = item.exists ? gradients[item.at] : 0;
                  return Pair{item.chunk.has_gradient ? value * value : 0,
                              std::isfinite(value) ? 0.0F : 1.0F};
                },
                [=] DOPPIO_DEVICE(Index, Pair sums) {
                  const bool finite =
                      std::isfinite(sums.first) && sums.second == 0 && status->diverged == 0;
                  if (!finite && trains) status->diverged = 1;
                  *norm = finite ? std::sqrt(sums.first) : std::numeric_limits<float>::quiet_NaN();
                });
          },
          all.workspace_floats(), "cuda", table.bytes()};
}

Kernel MakeKernel(const ops::RunningSumUpdate& op, const KernelRequest& /*request*/) {
  ChunkTable table;
  for (const ops::RunningSumUpdate::Segment& segment : op.segments)
    table.Add(segment.range, {.decay = segment.decay});
  const int64_t items = table.items();
  return {[items](const Operands& m) {
            const Chunk* chunks = ChunksOf(m);
            const StepState* state = m.state;
            float* sums = m.in_place(0);
            const float* shares = m.in(1);
            const float* norm = m.in(2);
            Map(m.stream, items, [=] DOPPIO_DEVICE(Index i) {
              const Item item(chunks, i);
              if (!item.exists || std::isnan(*norm)) return;
              sums[item.at] =
                  PowerOf(item.chunk.decay, state->shards) * sums[item.at] + shares[item.at];
            });
          },
          0, "cuda", table.bytes()};
}

Kernel MakeKernel(const ops::SolverUpdate& op, const KernelRequest& request) {
  ChunkTable table;
  for (const ops::SolverUpdate::Segment& segment : op.segments) {
    table.Add(segment.range, {.lr_mult = segment.lr_mult,
                              .decay = segment.decay_mult,
                              .has_gradient = segment.has_gradient});
  }
  using Function = void (*)(const Operands&, UpdateRule, int64_t, int64_t);
  const Function by_kind[] = {Update<Kind::kSgd>,      Update<Kind::kNesterov>,
                              Update<Kind::kAdaGrad>,  Update<Kind::kRmsProp>,
                              Update<Kind::kAdaDelta>, Update<Kind::kAdam>};
  return {[update = by_kind[static_cast<int>(op.rule.kind)], rule = op.rule, items = table.items(),
           floats = request.in(0).count()](const Operands& m) { update(m, rule, items, floats); },
          0, "cuda", table.bytes()};
}

}  // namespace doppio::cuda
