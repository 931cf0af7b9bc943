#include "device/cuda/context.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <thread>
#include <utility>

#include "base/progress.h"

namespace doppio::cuda {
namespace {

constexpr int64_t kStagingBytes = 4 << 20;

// In the order of the lanes. Collectives are urgent: a late one keeps every other rank waiting.
std::array<Stream, 3> OpenStreams(int gpu) {
  Check(cudaSetDevice(gpu), "select the GPU");
  return {MakeStream(false), MakeStream(false), MakeStream(true)};
}

ProductInputs ProductInputsOf(const GpuOptions& options) {
  if (options.bf16) return ProductInputs::kBf16;
  return options.tf32 ? ProductInputs::kTf32 : ProductInputs::kFp32;
}

}  // namespace

Context::Context(const GpuOptions& options)
    : options_(options),
      streams_(OpenStreams(options.index)),
      cudnn_(stream(Lane::kCompute), options.tf32),
      cublas_(stream(Lane::kCompute), ProductInputsOf(options)),
      staging_(AllocatePinned(kStagingBytes)),
      failure_flag_(AllocatePinned(sizeof(int32_t))) {
  *failure_flag() = 0;
}

Context::~Context() {
  Settle();
  if (exchange_ != nullptr) exchange_->SetFailureFlag(nullptr);
}

void Context::Connect(Exchange& exchange) {
  exchange_ = &exchange;
  exchange.SetFailureFlag(failure_flag());
}

Summing Context::summing() const {
  if (exchange_ == nullptr) return Summing::kNone;
  return exchange_->on_device() ? Summing::kOnDevice : Summing::kOnHost;
}

void Context::Allocate(Space space, int64_t bytes) {
  Synchronize();
  ++generation_;
  spaces_[space].reset();  // The old and the new space need not both fit.
  spaces_[space] = AllocateOnDevice(bytes);
  if (bytes > 0) EnqueueClear(BaseOf(space), bytes, stream(Lane::kCompute));
  if (space == Space::kGradients && summing() == Summing::kOnHost)
    pinned_gradients_ = AllocatePinned(bytes);
}

template <typename Query>
void Context::PollUntilDone(Query query) {
  using namespace std::chrono_literals;
  // Short steps are waited for awake; after that, a nap costs little of the wait.
  const auto awake_until = std::chrono::steady_clock::now() + 2ms;
  const AwaitScope awaiting(Awaited::kGpu);
  cudaError_t status = cudaSuccess;
  while ((status = query()) == cudaErrorNotReady) {
    if (exchange_ != nullptr) exchange_->Poll();
    if (std::chrono::steady_clock::now() < awake_until) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(50us);
    }
  }
  Check(status, "run a step");
  const std::lock_guard lock(failure_mutex_);
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void Context::Await(cudaEvent_t event) {
  PollUntilDone([&] { return cudaEventQuery(event); });
}

void Context::Synchronize() {
  for (const Stream& stream : streams_)
    PollUntilDone([&] { return cudaStreamQuery(stream.get()); });
}

void Context::Upload(std::byte* device, std::span<const std::byte> bytes) {
  Synchronize();
  for (int64_t done = 0; done < std::ssize(bytes); done += kStagingBytes) {
    const int64_t size = std::min(kStagingBytes, std::ssize(bytes) - done);
    std::memcpy(staging_.get(), bytes.data() + done, size);
    EnqueueUpload(device + done, staging_.get(), size, stream(Lane::kCompute));
    Synchronize();
  }
}

void Context::Download(std::span<std::byte> bytes, const std::byte* device) {
  Synchronize();
  for (int64_t done = 0; done < std::ssize(bytes); done += kStagingBytes) {
    const int64_t size = std::min(kStagingBytes, std::ssize(bytes) - done);
    EnqueueDownload(staging_.get(), device + done, size, stream(Lane::kCompute));
    Synchronize();
    std::memcpy(bytes.data() + done, staging_.get(), size);
  }
}

void Context::Settle() noexcept {
  // After a failure a collective may be waiting for a rank that will never come.
  if (std::uncaught_exceptions() > 0 && exchange_ != nullptr) exchange_->Abandon();
  for (const Stream& stream : streams_) cudaStreamSynchronize(stream.get());
}

void Context::ReportFailure(std::exception_ptr failure) {
  const std::lock_guard lock(failure_mutex_);
  if (!failure_) failure_ = std::move(failure);
}

}  // namespace doppio::cuda
