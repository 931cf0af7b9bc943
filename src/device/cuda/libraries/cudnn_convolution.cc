#include "device/cuda/libraries/cudnn_convolution.h"

#include <fmt/core.h>

#include <map>
#include <vector>

#include "device/cuda/libraries/alignment.h"
#include "device/cuda/libraries/cudnn_engines.h"
#include "device/cuda/libraries/cudnn_operations.h"

namespace doppio::cuda {
namespace {

std::vector<int64_t> KeyOf(const ConvolutionProblem& problem) {
  // A field added to the problem breaks this line, and so cannot be left out of the key.
  const auto& [pass, x, y, window, groups, channels_last, accumulate, bias, relu, bf16] = problem;
  std::vector<int64_t> key = x.Append(y).dims();
  for (const auto& [size, stride, pad, dilation] : {window.rows, window.columns}) {
    key.insert(key.end(), {size, stride, pad, dilation});
  }
  key.insert(key.end(), {static_cast<int>(pass), groups});
  for (const bool flag : {channels_last, accumulate, bias, relu, bf16}) key.push_back(flag ? 1 : 0);
  return key;
}

}  // namespace

struct Cudnn::State {
  // The handle comes first, so that it is destroyed after the plans.
  std::unique_ptr<cudnnContext, decltype(&cudnnDestroy)> handle{nullptr, cudnnDestroy};
  bool allow_tf32 = false;
  std::map<std::vector<int64_t>, std::shared_ptr<const CudnnEngine>> engines;
  size_t engines_in_use = 0;  // At the last sweep.

  // Drops the engines that no convolution holds, once there may be many, so that ever new shapes
  // do not fill the memory.
  void SweepEngines() {
    constexpr size_t kSpareEngines = 256;
    if (engines.size() < engines_in_use + kSpareEngines) return;
    std::erase_if(engines, [](const auto& entry) { return entry.second.use_count() == 1; });
    engines_in_use = engines.size();
  }
};

Cudnn::Cudnn(cudaStream_t stream, bool allow_tf32) : state_(std::make_unique<State>()) {
  cudnnHandle_t handle = nullptr;
  CheckCudnn(cudnnCreate(&handle), "start");
  state_->handle.reset(handle);
  state_->allow_tf32 = allow_tf32;
  CheckCudnn(cudnnSetStream(handle, stream), "use our stream");
}

Cudnn::~Cudnn() = default;

struct CudnnConvolution::ExecutionPlan {
  cudnnHandle_t handle;
  std::shared_ptr<const CudnnEngine> engine;
  bool reads_bias;
};

CudnnConvolution::CudnnConvolution(const Cudnn& cudnn, const ConvolutionProblem& problem) {
  Cudnn::State& state = cudnn.state();
  const std::vector<int64_t> key = KeyOf(problem);
  auto found = state.engines.find(key);
  if (found == state.engines.end()) {
    const CudnnTarget target{.handle = state.handle.get(), .allow_tf32 = state.allow_tf32};
    state.SweepEngines();
    found = state.engines.emplace(key, std::make_shared<CudnnEngine>(ChooseEngine(target, problem)))
                .first;
  }
  const auto& engine = found->second;
  plan_ = std::make_shared<ExecutionPlan>(
      ExecutionPlan{state.handle.get(), engine, problem.bias && engine->fuses_epilogue});
}

bool CudnnConvolution::fuses_epilogue() const { return plan_->engine->fuses_epilogue; }

int64_t CudnnConvolution::workspace_bytes() const {
  return PaddedWorkspaceBytes(plan_->engine->workspace_bytes);
}

std::string CudnnConvolution::engine_name() const {
  return fmt::format("cudnn:{}", plan_->engine->index);
}

void CudnnConvolution::Enqueue(const ConvolutionMemory& memory) const {
  ConvolutionMemory aligned = memory;
  aligned.workspace = AlignWorkspace(memory.workspace, plan_->engine->workspace_bytes);
  // The pack is a short list on the host, which cuDNN has read by the time the call returns.
  const CudnnDescriptor pack = DescribeMemory(aligned, plan_->reads_bias);
  CheckCudnn(cudnnBackendExecute(plan_->handle, plan_->engine->plan.get(), pack.get()),
             "run a convolution");
}

}  // namespace doppio::cuda
