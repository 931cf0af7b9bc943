#include "runtime/feed/tensor.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <new>

#include "base/error.h"

namespace doppio {

namespace {

// Copies to the heap, which reuses the memory of the last pass; newly mapped pages would fault.
Tensor CopyToTensor(const TensorSpec& spec, const void* source) {
  constexpr int64_t kCacheLine = 64;
  constexpr auto kAlignment = static_cast<std::align_val_t>(kCacheLine);
  const std::shared_ptr<void> memory(::operator new(RoundUp(spec.bytes(), kCacheLine), kAlignment),
                                     [](void* bytes) { ::operator delete(bytes, kAlignment); });
  if (source != nullptr) {
    std::memcpy(memory.get(), source, spec.bytes());
  } else {
    std::memset(memory.get(), 0, spec.bytes());
  }
  return {spec, memory.get(), memory};
}

}  // namespace

Tensor Tensor::Of(const Shape& shape, std::span<const float> values) {
  return CopyToTensor({shape}, values.empty() ? nullptr : values.data());
}

Tensor Tensor::Adopt(StoredBlob blob) {
  const auto values = std::make_shared<std::vector<float>>(std::move(blob.data));
  return {{std::move(blob.shape)}, values->data(), values};
}

Tensor Tensor::Owned() const { return owner ? *this : CopyToTensor(spec, data); }

bool Tensor::Equals(const Tensor& other) const {
  return spec == other.spec && (data == other.data || spec.bytes() == 0 ||
                                std::memcmp(data, other.data, spec.bytes()) == 0);
}

Tensor CheckedTensor(std::string_view subject, const Shape& shape, std::span<const float> values) {
  const bool has_empty_axis = std::ranges::any_of(shape.dims(), [](int64_t n) { return n < 1; });
  if (!has_empty_axis && shape.Count() == std::ssize(values)) return Tensor::Of(shape, values);
  throw Error("",
              fmt::format("{} is given {} values and the shape {}", subject, values.size(),
                          shape.ToString()),
              "give one value for each element, and make every axis at least 1");
}

StoredBlob TrimList(StoredBlob list) {
  const int axis = list.shape.rank() - 2;
  const int64_t row_floats = list.shape[axis + 1];
  int64_t rows = 0;
  while (rows < list.shape[axis] && !std::isnan(list.data[rows * row_floats])) ++rows;
  list.shape = list.shape.With(axis, rows);
  list.data.resize(rows * row_floats);
  return list;
}

}  // namespace doppio
