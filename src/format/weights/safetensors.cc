#include "format/weights/safetensors.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>

#include "base/utf8.h"
#include "format/io/raw_numbers.h"

namespace doppio {
namespace {

constexpr uint64_t kMaxSafetensorsHeader = uint64_t{16} << 20;
constexpr int64_t kMaxTensors = 100'000;
constexpr size_t kMaxTensorAxes = 32;
constexpr float kPyTorchFraction = 0.9F;

using Tensors = std::map<std::string, StoredBlob>;

Error DamagedSafetensors(const InputFile& file, std::string_view cause) {
  return file.Fault(cause, "the file is cut short or damaged; download, copy or write it again");
}

// Returns the header, and leaves the tensors' bytes in `data`.
nlohmann::json ReadTensorTable(const InputFile& file, std::string_view& data) {
  uint64_t length = 0;
  std::memcpy(&length, file.content.data(), sizeof(length));
  data = std::string_view(file.content).substr(sizeof(length));
  if (length > data.size()) {
    throw DamagedSafetensors(file, fmt::format("its header claims {} bytes", length));
  }
  const std::string_view text = data.substr(0, length);
  data.remove_prefix(length);
  // Each tensor has an object and two lists. Counting them bounds the parser's memory.
  const auto opens = [](char c) { return c == '{' || c == '['; };
  if (length > kMaxSafetensorsHeader || std::ranges::count_if(text, opens) > 3 * kMaxTensors + 2) {
    throw file.Fault(fmt::format("its header is beyond the limits of {} bytes and {} tensors",
                                 kMaxSafetensorsHeader, kMaxTensors),
                     "check the program that wrote it");
  }
  nlohmann::json header = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) throw DamagedSafetensors(file, "its header is not valid JSON");
  return header;
}

// Returns nothing unless the entry has a short list of counts under that key.
std::optional<std::vector<int64_t>> CountsOf(const nlohmann::json& entry, const char* key) {
  if (!entry.contains(key) || !entry[key].is_array() || entry[key].size() > kMaxTensorAxes) {
    return std::nullopt;
  }
  std::vector<int64_t> counts;
  for (const nlohmann::json& item : entry[key]) {
    if (!item.is_number_unsigned() || item.get<int64_t>() < 0) return std::nullopt;
    counts.push_back(item.get<int64_t>());
  }
  return counts;
}

Tensors ReadTensors(const InputFile& file) {
  static const std::map<std::string, NumberType> kReals = {{"F16", NumberType::kFloat16},
                                                           {"BF16", NumberType::kBfloat16},
                                                           {"F32", NumberType::kFloat32},
                                                           {"F64", NumberType::kFloat64}};
  std::string_view data;
  const nlohmann::json header = ReadTensorTable(file, data);
  int64_t unclaimed = std::ssize(data);
  Tensors tensors;
  for (const auto& item : header.items()) {
    const std::string& name = item.key();
    const nlohmann::json& entry = item.value();
    if (name == "__metadata__") continue;
    const std::string label = fmt::format("tensor \"{}\"", Printable(name));
    const auto dims = CountsOf(entry, "shape");
    const auto range = CountsOf(entry, "data_offsets");
    if (!dims || !range || range->size() != 2 || !entry.contains("dtype") ||
        !entry["dtype"].is_string()) {
      throw DamagedSafetensors(file, label + " lacks a valid dtype, shape or data_offsets");
    }
    const int64_t bytes = range->back() - range->front();
    if (bytes < 0 || range->back() > std::ssize(data) || bytes > unclaimed) {
      throw DamagedSafetensors(file, label + " lies outside the file, or overlaps another");
    }
    unclaimed -= bytes;
    const auto type = entry["dtype"].get<std::string>();
    const auto real = kReals.find(type);
    if (real == kReals.end()) {
      if (!name.ends_with(".weight") && !name.ends_with(".bias")) continue;  // A counter or index.
      throw Error(file.path, fmt::format("{} has the type {}", label, Printable(type)),
                  "save the weights as F32, F64, F16 or BF16, without quantisation");
    }
    StoredBlob blob{.shape = Shape(*dims),
                    .data = DecodeNumbers<float>(real->second, data.substr(range->front(), bytes)),
                    .loose_shape = true};
    if (blob.shape.Count() != std::ssize(blob.data) || bytes % BytesPerNumber(real->second) != 0) {
      throw DamagedSafetensors(file, fmt::format("{} has shape {} but {} bytes of {}", label,
                                                 blob.shape.ToString(), bytes, type));
    }
    tensors[name] = std::move(blob);
  }
  return tensors;
}

// `parts` are the tensors of one module, by the last words of their names.
LayerWeights LayerOfModule(const InputFile& file, const std::string& name, Tensors& parts) {
  LayerWeights layer{name};
  if (parts.contains("running_mean") || parts.contains("running_var")) {
    const Shape channels = parts["running_mean"].shape;
    const auto differs = [&](const auto& part) { return part.second.shape != channels; };
    if (channels.rank() != 1 || !parts.contains("running_var") ||
        std::ranges::any_of(parts, differs) || (parts.contains("bias") && parts.size() < 4)) {
      throw DamagedSafetensors(
          file, fmt::format("the tensors of BatchNorm \"{}\" do not match", Printable(name)));
    }
    for (StoredBlob& sum : RunningSums(std::move(parts["running_mean"]),
                                       std::move(parts["running_var"]), kPyTorchFraction)) {
      layer.blobs.emplace_back(std::move(sum));
    }
  }
  for (const char* part : {"weight", "bias"}) {
    if (parts.contains(part)) layer.blobs.emplace_back(std::move(parts[part]));
  }
  return layer;
}

}  // namespace

std::vector<LayerWeights> ReadSafetensors(const InputFile& file) {
  std::vector<LayerWeights> layers;
  std::map<std::string, Tensors> modules;
  for (auto& [name, blob] : ReadTensors(file)) {
    const size_t dot = name.rfind('.');
    const std::string part = dot == std::string::npos ? "" : name.substr(dot + 1);
    if (part == "weight" || part == "bias" || part == "running_mean" || part == "running_var") {
      modules[name.substr(0, dot)][part] = std::move(blob);
    } else {
      layers.emplace_back(LayerWeights{name}).blobs.emplace_back(std::move(blob));
    }
  }
  for (auto& [name, parts] : modules) layers.push_back(LayerOfModule(file, name, parts));
  return layers;
}

std::vector<StoredBlob> RunningSums(StoredBlob mean, StoredBlob variance, float fraction) {
  // The weight that the sums tend to, and then keep.
  const float weight = 1 / (1 - fraction);
  for (float& value : mean.data) value *= weight;
  for (float& value : variance.data) value *= weight;
  return {std::move(mean), std::move(variance), {{1}, {weight}}};
}

}  // namespace doppio
