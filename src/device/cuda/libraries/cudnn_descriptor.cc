#include "device/cuda/libraries/cudnn_descriptor.h"

#include <fmt/core.h>

#include <array>

#include "base/error.h"

namespace doppio::cuda {

std::string DescribeCudnnFailure(cudnnStatus_t status) {
  std::array<char, 512> detail{};
  cudnnGetLastErrorString(detail.data(), detail.size() - 1);
  if (detail[0] == '\0') return cudnnGetErrorString(status);
  return fmt::format("{} ({})", cudnnGetErrorString(status), detail.data());
}

void CheckCudnn(cudnnStatus_t status, std::string_view action) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  throw Error("", fmt::format("cuDNN could not {}: {}", action, DescribeCudnnFailure(status)),
              "check with nvidia-smi that the GPU has free memory and that its driver suits this "
              "cuDNN; CUDNN_LOGLEVEL_DBG=2 CUDNN_LOGDEST_DBG=stderr makes cuDNN say more");
}

struct CudnnDescriptor::Owner {
  Owner() = default;
  Owner(const Owner&) = delete;
  Owner& operator=(const Owner&) = delete;
  ~Owner() {
    if (descriptor != nullptr) cudnnBackendDestroyDescriptor(descriptor);
  }

  cudnnBackendDescriptor_t descriptor = nullptr;
  std::vector<std::shared_ptr<Owner>> sources;
};

CudnnDescriptor::CudnnDescriptor(cudnnBackendDescriptorType_t type)
    : owner_(std::make_shared<Owner>()) {
  CheckCudnn(cudnnBackendCreateDescriptor(type, &owner_->descriptor), "create a descriptor");
}

cudnnBackendDescriptor_t CudnnDescriptor::get() const { return owner_->descriptor; }

CudnnDescriptor& CudnnDescriptor::SetDescriptors(Name name,
                                                 std::span<const CudnnDescriptor> parts) {
  std::vector<cudnnBackendDescriptor_t> raw;
  for (const CudnnDescriptor& part : parts) {
    raw.push_back(part.get());
    owner_->sources.push_back(part.owner_);
  }
  return SetRaw(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::ssize(raw),
                static_cast<const void*>(raw.data()));
}

CudnnDescriptor& CudnnDescriptor::Finalize() {
  CheckCudnn(TryFinalize(), "finalise a descriptor");
  return *this;
}

cudnnStatus_t CudnnDescriptor::TryFinalize() const { return cudnnBackendFinalize(get()); }

CudnnDescriptor CudnnDescriptor::GetDescriptor(Name name, cudnnBackendDescriptorType_t type) const {
  CudnnDescriptor result = NewResult(type);
  cudnnBackendDescriptor_t raw = result.get();
  GetRaw(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, static_cast<void*>(&raw));
  return result;
}

std::vector<CudnnDescriptor> CudnnDescriptor::GetDescriptors(
    Name name, cudnnBackendDescriptorType_t type) const {
  const int64_t capacity = GetRaw(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr);
  std::vector<CudnnDescriptor> results;
  if (capacity == 0) return results;
  std::vector<cudnnBackendDescriptor_t> raw(capacity);
  for (auto& slot : raw) slot = results.emplace_back(NewResult(type)).get();
  // The count that cuDNN gave before is only an upper bound.
  const int64_t count =
      GetRaw(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, capacity, static_cast<void*>(raw.data()));
  if (count < capacity) results.erase(results.begin() + count, results.end());
  return results;
}

CudnnDescriptor& CudnnDescriptor::SetRaw(Name name, cudnnBackendAttributeType_t type, int64_t count,
                                         const void* values) {
  const cudnnStatus_t status = cudnnBackendSetAttribute(get(), name, type, count, values);
  if (status != CUDNN_STATUS_SUCCESS) {
    CheckCudnn(status, fmt::format("set attribute {}", static_cast<int>(name)));
  }
  return *this;
}

int64_t CudnnDescriptor::GetRaw(Name name, cudnnBackendAttributeType_t type, int64_t capacity,
                                void* values) const {
  int64_t count = 0;
  CheckCudnn(cudnnBackendGetAttribute(get(), name, type, capacity, &count, values),
             fmt::format("read attribute {}", static_cast<int>(name)));
  return count;
}

CudnnDescriptor CudnnDescriptor::NewResult(cudnnBackendDescriptorType_t type) const {
  CudnnDescriptor result(type);
  result.owner_->sources.push_back(owner_);
  return result;
}

}  // namespace doppio::cuda
