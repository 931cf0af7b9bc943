#include "device/cpu/cpu_device.h"

#include <fmt/core.h>
#include <glog/logging.h>
#include <sys/resource.h>

#include <exception>
#include <functional>
#include <map>
#include <utility>

#include "base/buffer.h"
#include "base/error.h"
#include "base/exchange.h"
#include "base/progress.h"
#include "base/text.h"
#include "device/cpu/cpu_target.h"
#include "device/cpu/lanes.h"
#include "device/cpu/packed_weights.h"
#include "device/cpu/peak.h"
#include "device/cpu/shared_update.h"
#include "graph/op_type.h"

namespace doppio {
namespace {

using Spaces = std::map<Space, std::shared_ptr<Buffer>>;

DeviceBuffer AsDeviceBuffer(const std::shared_ptr<Buffer>& buffer) {
  return {{buffer, buffer->data()}, buffer->size()};
}

// Ends the sums of a step that throws, before its gradients can be freed.
class SumsGuard {
 public:
  explicit SumsGuard(Exchange* exchange) : exchange_(exchange) {}
  SumsGuard(const SumsGuard&) = delete;
  SumsGuard& operator=(const SumsGuard&) = delete;
  ~SumsGuard() {
    if (exchange_ != nullptr && std::uncaught_exceptions() > exceptions_) exchange_->Abandon();
  }

 private:
  Exchange* exchange_;
  int exceptions_ = std::uncaught_exceptions();
};

// A node writes only its outputs, unless it has side effects.
bool MayWriteParameters(const Plan& plan) {
  const auto is_parameter = [&](ValueId id) {
    return id != kNoValue && plan.graph.values[id].space == Space::kParameters;
  };
  return std::ranges::any_of(plan.graph.nodes, [&](const Node& node) {
    return (!node.is_view() && std::ranges::any_of(node.outputs, is_parameter)) ||
           (node.type().has_side_effects && std::ranges::any_of(node.inputs, is_parameter));
  });
}

// An update follows such a Plan, so packed weights would only cost it memory.
bool IsTraining(const Plan& plan) {
  return plan.saved_bytes > 0 || !plan.contributions.empty() ||
         std::ranges::any_of(plan.graph.nodes, &Node::backward);
}

class CpuProgram : public Program {
 public:
  CpuProgram(const Plan& plan, const CpuTarget& target, const Spaces& spaces,
             PackedWeights& packed_weights, Exchange* exchange, HostPart host = HostPart())
      : plan_(plan),
        spaces_(spaces),
        packed_weights_(packed_weights),
        writes_parameters_(MayWriteParameters(plan)),
        keeps_weights_(!writes_parameters_ && !IsTraining(plan)),
        exchange_(exchange),
        host_(host),
        threads_(target.threads()),
        lanes_(plan, target.options()),
        inputs_(plan.graph.inputs.size()) {
    for (int step = 0; step < plan.size(); ++step) {
      kernels_.push_back(target.MakeKernel(plan.graph, plan.node(step)));
    }
  }

  void Run(const StepState& state, std::span<const void* const> inputs,
           const StepObserver& after_step) override {
    CHECK_EQ(inputs.size(), inputs_.size());
    std::ranges::copy(inputs, inputs_.begin());
    SetLibraryThreads(threads_);
    const DenormalsFlushed flushed(threads_);
    if (writes_parameters_) packed_weights_.Clear();
    if (keeps_weights_) FindPackedWeights();
    const bool sums = exchange_ != nullptr && state.last_on_rank;
    const SumsGuard guard(exchange_);
    auto bucket = sums ? plan_.buckets.begin() : plan_.buckets.end();
    std::byte* arena = spaces_.at(Space::kArena)->data();
    const auto address_of = [this](ValueId id) { return AddressOf(id); };
    auto loop = plan_.loops.begin();
    for (int step = 0; step < plan_.size();) {
      if (loop != plan_.loops.end() && loop->begin == step) {
        lanes_.Run(*loop, {kernels_, std::cref(address_of), arena, state, after_step});
        step = (loop++)->end;
      } else {
        std::byte* workspace = arena + plan_.steps[step].workspace_offset;
        kernels_[step].run({ResolveOperands(plan_.node(step), workspace, address_of, addresses_),
                            state, true, true, host_});
        if (after_step) after_step(step);
        ++step;
      }
      NoteProgress();
      for (; bucket != plan_.buckets.end() && bucket->after_step < step; ++bucket) {
        exchange_->StartSum(MemoryOf(*bucket), bucket->range.begin, nullptr);
      }
    }
    if (sums) exchange_->WaitForSums();
  }

  void Bind(Space space, const DeviceBuffer& buffer) override { bound_[space] = buffer.data.get(); }

  void RunIdle() override {
    for (const Bucket& bucket : plan_.buckets) {
      std::ranges::fill(MemoryOf(bucket), 0.0F);
      exchange_->StartSum(MemoryOf(bucket), bucket.range.begin, nullptr);
    }
    exchange_->WaitForSums();
  }

  std::vector<float> Read(ValueId value, int runs_ago) override {
    CHECK_EQ(runs_ago, 0);
    const auto* data = reinterpret_cast<const float*>(AddressOf(value));
    return {data, data + plan_.graph.spec(value).count()};
  }

  void Finish() override {}

 private:
  // Only the device's own parameters have copies, since it sees no change of any other memory.
  void FindPackedWeights() {
    const bool is_bound = bound_[Space::kParameters] != nullptr;
    for (int step = 0; step < plan_.size(); ++step) {
      KeptWeights* const kept = kernels_[step].kept_weights.get();
      if (kept == nullptr) continue;
      const ValueId weights = plan_.node(step).inputs[kept->input];
      const bool is_own = !is_bound && plan_.graph.values[weights].space == Space::kParameters;
      kept->packed = is_own ? packed_weights_.Find(
                                  reinterpret_cast<const float*>(AddressOf(weights)), kept->packing)
                            : nullptr;
    }
  }

  std::span<float> MemoryOf(const Bucket& bucket) const {
    return spaces_.at(Space::kGradients)
        ->As<float>()
        .subspan(bucket.range.begin, bucket.range.count);
  }

  std::byte* AddressOf(ValueId id) const {
    const Value& value = plan_.graph.values[id];
    // No Plan writes to its inputs or constants.
    return static_cast<std::byte*>(const_cast<void*>(BaseOf(value))) + value.offset;
  }

  const void* BaseOf(const Value& value) const {
    if (value.space == Space::kInput) return inputs_[value.input];
    if (value.space == Space::kConstants) return plan_.graph.constants.data();
    const auto bound = bound_.find(value.space);
    return bound != bound_.end() && bound->second != nullptr ? bound->second
                                                             : spaces_.at(value.space)->data();
  }

  const Plan& plan_;
  const Spaces& spaces_;
  PackedWeights& packed_weights_;
  bool writes_parameters_;
  bool keeps_weights_;
  Exchange* exchange_;
  HostPart host_;
  int threads_;
  LaneRunner lanes_;
  std::vector<Kernel> kernels_;
  std::vector<const void*> inputs_;
  std::map<Space, std::byte*> bound_;
  std::vector<std::byte*> addresses_;
};

// An update that the ranks of a host divide. Its kernels run in Prepare, on the draft.
class SharedUpdateProgram final : public CpuProgram {
 public:
  SharedUpdateProgram(const Plan& plan, const CpuTarget& target, Spaces& spaces,
                      PackedWeights& packed_weights, SharedUpdate& shared,
                      const ops::SolverUpdate& op)
      : CpuProgram(plan, target, spaces, packed_weights, nullptr, shared.part()),
        parameters_(spaces.at(Space::kParameters)),
        history_(spaces.at(Space::kHistory)),
        shared_(shared),
        op_(op) {}

  void Prepare(const StepState& state) override {
    shared_.BeginDraft(*parameters_, *history_);
    Bind(Space::kParameters, AsDeviceBuffer(shared_.draft_parameters()));
    Bind(Space::kHistory, AsDeviceBuffer(shared_.draft_history()));
    CpuProgram::Run(state, {}, nullptr);
    shared_.part().Barrier();
    is_prepared_ = true;
  }

  void Run(const StepState& /*state*/, std::span<const void* const> /*inputs*/,
           const StepObserver& /*after_step*/) override {
    CHECK(std::exchange(is_prepared_, false));
    shared_.Commit(op_, *parameters_, history_);
  }

 private:
  const std::shared_ptr<Buffer>& parameters_;
  std::shared_ptr<Buffer>& history_;
  SharedUpdate& shared_;
  const ops::SolverUpdate& op_;
  bool is_prepared_ = false;
};

// An arena that has grown once will likely grow again, and each new one pays for all its pages
// anew. Room that no Plan uses costs only addresses.
std::shared_ptr<Buffer> WithRoomToGrow(int64_t bytes) {
  rlimit addresses{};
  if (getrlimit(RLIMIT_AS, &addresses) == 0 && addresses.rlim_cur == RLIM_INFINITY) {
    try {
      return std::make_shared<Buffer>(3 * bytes);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the exact size may still fit.
    }
  }
  return std::make_shared<Buffer>(bytes);
}

class CpuDevice : public Device {
 public:
  explicit CpuDevice(const CpuOptions& options) : target_(options) {
    SetLibraryThreads(options.threads);
  }

  const Target& target() const override { return target_; }

  std::string Describe() const override {
    return fmt::format("CPU ({} kernels, {})", KernelsName(target_.options()),
                       Counted(target_.threads(), "thread"));
  }

  int lookahead() const override { return 0; }

  std::optional<PeakRates> MeasurePeak() override {
    return MeasureCpuPeak(ImageKernels(), target_.threads());
  }

  void Connect(Exchange& exchange) override { exchange_ = &exchange; }

  bool ShareUpdates(std::unique_ptr<HostRanks> ranks) override {
    shared_update_ =
        SharedUpdate::Make(std::move(ranks), target_.threads(), *spaces_.at(Space::kParameters),
                           spaces_.at(Space::kHistory));
    return shared_update_ != nullptr;
  }

  void Allocate(Space space, int64_t floats) override {
    const int64_t bytes = floats * static_cast<int64_t>(sizeof(float));
    // Winograd's usual points take four times the room of their filters.
    if (space == Space::kParameters) packed_weights_.SetLimit(4 * bytes + (32 << 20));
    spaces_[space] = space == Space::kGradients && exchange_ != nullptr
                         ? exchange_->AllocateGradients(bytes)
                         : std::make_shared<Buffer>(bytes);
  }

  void Write(Space space, int64_t begin, std::span<const float> values) override {
    if (space == Space::kParameters) packed_weights_.Clear();
    std::ranges::copy(values, spaces_.at(space)->As<float>().subspan(begin, values.size()).begin());
  }

  std::vector<float> Read(Space space, Range range) override {
    const std::span<float> values =
        spaces_.at(space)->As<float>().subspan(range.begin, range.count);
    return {values.begin(), values.end()};
  }

  DeviceBuffer NewBuffer(int64_t bytes) override {
    return AsDeviceBuffer(std::make_shared<Buffer>(bytes));
  }

  DeviceBuffer CopyOf(Space space, int64_t floats) override {
    const int64_t bytes = floats * static_cast<int64_t>(sizeof(float));
    if (last_copy_.data.use_count() != 1 || last_copy_.bytes != bytes) {
      last_copy_ = {};
      last_copy_ = NewBuffer(bytes);
    }
    const std::byte* source = spaces_.at(space)->data();
    SetLibraryThreads(target_.threads());
    ParallelFor(target_.threads(), bytes, 4 * kElementGrain, [&](Share share) {
      std::copy_n(source + share.begin, share.size(), last_copy_.data.get() + share.begin);
    });
    return last_copy_;
  }

  std::vector<float> Read(const DeviceBuffer& buffer, Range range) override {
    const auto* values = reinterpret_cast<const float*>(buffer.data.get());
    return {values + range.begin, values + range.end()};
  }

  std::unique_ptr<Program> Load(const Plan& plan) override {
    std::shared_ptr<Buffer>& arena = spaces_[Space::kArena];
    if (!arena) {
      arena = std::make_shared<Buffer>(plan.arena_bytes);
    } else if (arena->size() < plan.arena_bytes) {
      arena = WithRoomToGrow(plan.arena_bytes);
    }
    for (const Node& node : plan.graph.nodes) {
      if (!shared_update_ || !node.Is<ops::SolverUpdate>()) continue;
      return std::make_unique<SharedUpdateProgram>(plan, target_, spaces_, packed_weights_,
                                                   *shared_update_, *node.As<ops::SolverUpdate>());
    }
    return std::make_unique<CpuProgram>(plan, target_, spaces_, packed_weights_, exchange_);
  }

 private:
  const simd::Kernels& ImageKernels() const {
    const simd::Kernels& floats = *target_.options().vector_kernels;
    return target_.options().bf16 ? *simd::Bf16KernelsFor(floats) : floats;
  }

  CpuTarget target_;
  Spaces spaces_;
  PackedWeights packed_weights_;
  // The next copy reuses it once its holders have let go: new pages cost far more than the copying.
  DeviceBuffer last_copy_;
  Exchange* exchange_ = nullptr;
  std::unique_ptr<SharedUpdate> shared_update_;
};

}  // namespace

std::unique_ptr<Device> MakeCpuDevice(const CpuOptions& options) {
  return std::make_unique<CpuDevice>(options);
}

}  // namespace doppio
