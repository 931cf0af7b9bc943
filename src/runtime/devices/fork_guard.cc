#include "runtime/devices/fork_guard.h"

#include <utility>

#include "base/error.h"
#include "base/fork.h"

namespace doppio {
namespace {

constexpr const char* kGpuInFork =
    "this process is a fork of one that uses a GPU, and CUDA does not work after a fork";
constexpr const char* kGpuInForkFix =
    "fork before the first net is made, or start the worker as a new program "
    "(multiprocessing's \"spawn\")";

struct ForkCheck {
  void operator()() const {
    if (!process.is_inherited()) return;
    if (is_gpu) throw Error("", kGpuInFork, kGpuInForkFix);
    throw Error("", "this process is a fork of one of several ranks, and only the rank runs nets",
                "run the net in the rank itself, and leave only other work to its forks");
  }

  bool is_gpu;
  ProcessMark process;
};

class ForkGuardedProgram : public Program {
 public:
  ForkGuardedProgram(std::unique_ptr<Program> real, ForkCheck check)
      : real_(real.release()), check_(check) {}

  void Prepare(const StepState& state) override { Checked().Prepare(state); }
  void Run(const StepState& state, std::span<const void* const> inputs,
           const StepObserver& after_step) override {
    Checked().Run(state, inputs, after_step);
  }
  void Bind(Space space, const DeviceBuffer& buffer) override { real_->Bind(space, buffer); }
  void RunIdle() override { Checked().RunIdle(); }
  std::vector<float> Read(ValueId value, int runs_ago) override {
    return Checked().Read(value, runs_ago);
  }
  void Finish() override { Checked().Finish(); }

 private:
  Program& Checked() const {
    check_();
    return *real_;
  }

  ProcessOwned<Program> real_;
  ForkCheck check_;
};

class ForkGuardedDevice : public Device {
 public:
  ForkGuardedDevice(std::unique_ptr<Device> real, bool is_gpu)
      : real_(real.release()), check_{is_gpu} {}

  const Target& target() const override { return real_->target(); }
  std::string Describe() const override { return real_->Describe(); }
  int lookahead() const override { return real_->lookahead(); }
  std::optional<PeakRates> MeasurePeak() override { return Checked().MeasurePeak(); }
  void Connect(Exchange& exchange) override { Checked().Connect(exchange); }
  bool ShareUpdates(std::unique_ptr<HostRanks> ranks) override {
    return Checked().ShareUpdates(std::move(ranks));
  }
  void Allocate(Space space, int64_t floats) override { For(space).Allocate(space, floats); }
  void Write(Space space, int64_t begin, std::span<const float> values) override {
    For(space).Write(space, begin, values);
  }
  std::vector<float> Read(Space space, Range range) override {
    return For(space).Read(space, range);
  }
  DeviceBuffer NewBuffer(int64_t bytes) override { return Guarded(Checked().NewBuffer(bytes)); }
  DeviceBuffer CopyOf(Space space, int64_t floats) override {
    return Guarded(For(space).CopyOf(space, floats));
  }
  std::vector<float> Read(const DeviceBuffer& buffer, Range range) override {
    return For(Space::kSaved).Read(buffer, range);
  }
  std::unique_ptr<Program> Load(const Plan& plan) override {
    return std::make_unique<ForkGuardedProgram>(Checked().Load(plan), check_);
  }

 private:
  Device& Checked() const {
    check_();
    return *real_;
  }

  // A fork has its own copy of a CPU's memory, but for the gradients and a shared history. Only
  // the standby reads that.
  Device& For(Space space) const {
    return check_.is_gpu || space == Space::kGradients ? Checked() : *real_;
  }

  static DeviceBuffer Guarded(const DeviceBuffer& buffer) {
    const std::shared_ptr<DeviceBuffer> owner(new DeviceBuffer(buffer), DeleteUnlessInherited());
    return {{owner, buffer.data.get()}, buffer.bytes};
  }

  ProcessOwned<Device> real_;
  ForkCheck check_;
};

}  // namespace

std::unique_ptr<Device> GuardAgainstForks(std::unique_ptr<Device> device, bool is_gpu) {
  return std::make_unique<ForkGuardedDevice>(std::move(device), is_gpu);
}

void RequireGpusOfThisProcess() {
  static const ForkCheck kFirstUser{.is_gpu = true};
  kFirstUser();
}

}  // namespace doppio
