#include "device/cpu/cpu_device.h"

#include <fmt/core.h>
#include <glog/logging.h>

#include <map>

#include "base/buffer.h"
#include "device/cpu/cpu_target.h"

namespace doppio {
namespace {

using Spaces = std::map<Space, Buffer>;

class CpuProgram : public Program {
 public:
  CpuProgram(const Plan& plan, const CpuTarget& target, const Spaces& spaces)
      : plan_(plan),
        spaces_(spaces),
        threads_(target.options().threads),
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
    std::byte* arena = spaces_.at(Space::kArena).data();
    for (int step = 0; step < plan_.size(); ++step) {
      const Node& node = plan_.node(step);
      addresses_.clear();
      for (const ValueId value : node.inputs) addresses_.push_back(AddressOf(value));
      for (const ValueId value : node.outputs) addresses_.push_back(AddressOf(value));
      const std::span<std::byte* const> addresses = addresses_;
      kernels_[step].run({addresses.first(node.inputs.size()), addresses.last(node.outputs.size()),
                          reinterpret_cast<float*>(arena + plan_.steps[step].workspace_offset),
                          state});
      if (after_step) after_step(step);
    }
  }

  std::vector<float> Read(ValueId value) const override {
    const auto* data = reinterpret_cast<const float*>(AddressOf(value));
    return {data, data + plan_.graph.spec(value).count()};
  }

 private:
  std::byte* AddressOf(ValueId id) const {
    if (id == kNoValue) return nullptr;
    const Value& value = plan_.graph.values[id];
    // No Plan writes to its inputs or constants.
    return static_cast<std::byte*>(const_cast<void*>(BaseOf(value))) + value.offset;
  }

  const void* BaseOf(const Value& value) const {
    if (value.space == Space::kInput) return inputs_[value.input];
    if (value.space == Space::kConstants) return plan_.graph.constants.data();
    return spaces_.at(value.space).data();
  }

  const Plan& plan_;
  const Spaces& spaces_;
  int threads_;
  std::vector<Kernel> kernels_;
  std::vector<const void*> inputs_;
  std::vector<std::byte*> addresses_;
};

class CpuDevice : public Device {
 public:
  explicit CpuDevice(const CpuOptions& options) : target_(options) {
    SetLibraryThreads(options.threads);  // oneDNN plans its kernels for this many.
  }

  const Target& target() const override { return target_; }

  std::string Describe() const override {
    const CpuOptions& options = target_.options();
    return fmt::format("CPU ({} kernels, {} thread{})",
                       options.tuned ? options.vector_kernels->name : "plain", options.threads,
                       options.threads == 1 ? "" : "s");
  }

  void Allocate(Space space, int64_t floats) override {
    spaces_[space] = Buffer(floats * static_cast<int64_t>(sizeof(float)));
  }

  std::span<float> Map(Space space, Range range) override {
    return spaces_.at(space).As<float>().subspan(range.begin, range.count);
  }

  std::unique_ptr<Program> Load(const Plan& plan) override {
    Buffer& arena = spaces_[Space::kArena];
    if (arena.size() < plan.arena_bytes) arena = Buffer(plan.arena_bytes);
    return std::make_unique<CpuProgram>(plan, target_, spaces_);
  }

 private:
  CpuTarget target_;
  Spaces spaces_;
};

}  // namespace

std::unique_ptr<Device> MakeCpuDevice(const CpuOptions& options) {
  return std::make_unique<CpuDevice>(options);
}

}  // namespace doppio
