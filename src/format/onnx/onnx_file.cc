#include "format/onnx/onnx_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <system_error>
#include <utility>

#include "base/utf8.h"
#include "format/io/atomic_file.h"
#include "format/io/file_kind.h"
#include "format/io/protobuf_versions.h"
#include "format/io/raw_numbers.h"
#include "format/io/wire_format.h"
#include "format/prototxt/prototxt_limits.h"

namespace doppio::importer {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kOldestOpset = 7;  // Older ones broadcast by other rules.
constexpr int64_t kMaxParts = 2'000'000;
constexpr int kExternal = 1;

enum class Part { kModel, kGraph, kNode, kAttribute, kTensor, kValue, kType, kTensorType, kShape };

// Two bytes of a file can make the parser allocate a whole message, so the strings and messages
// are counted first. Returns false if the encoding is damaged.
bool CountParts(const InputFile& file, std::string_view message, Part kind, int64_t& count) {
  using enum Part;
  static const std::map<std::pair<Part, int>, Part> kInner = {
      {{kModel, 7}, kGraph},      {{kGraph, 1}, kNode},   {{kGraph, 5}, kTensor},
      {{kGraph, 11}, kValue},     {{kGraph, 12}, kValue}, {{kNode, 5}, kAttribute},
      {{kAttribute, 5}, kTensor}, {{kValue, 2}, kType},   {{kType, 1}, kTensorType},
      {{kTensorType, 2}, kShape}};
  bool is_whole = true;
  const auto visit = [&](int number, std::string_view bytes) {
    if (++count > kMaxParts) {
      throw file.Fault(fmt::format("it has more than {} names, nodes and attributes", kMaxParts),
                       "check the program that wrote it");
    }
    const auto inner = kInner.find({kind, number});
    if (inner != kInner.end() && !CountParts(file, bytes, inner->second, count)) is_whole = false;
  };
  return VisitParts(message, visit) && is_whole;
}

NumberType NumberTypeOf(onnx::ElementType type) {
  static const std::map<onnx::ElementType, NumberType> kTypes = {
      {onnx::FLOAT32, NumberType::kFloat32},  {onnx::UINT8, NumberType::kUint8},
      {onnx::INT8, NumberType::kInt8},        {onnx::INT32, NumberType::kInt32},
      {onnx::INT64, NumberType::kInt64},      {onnx::BOOL, NumberType::kUint8},
      {onnx::FLOAT16, NumberType::kFloat16},  {onnx::FLOAT64, NumberType::kFloat64},
      {onnx::BFLOAT16, NumberType::kBfloat16}};
  return kTypes.at(type);
}

std::string LabelOf(const onnx::Tensor& tensor) {
  return fmt::format("tensor \"{}\"", Printable(tensor.name()));
}

// Returns the values of a tensor that has them in the list of its type.
std::vector<double> ListedValues(const onnx::Tensor& tensor) {
  const auto all = [](const auto& list) { return std::vector<double>(list.begin(), list.end()); };
  const onnx::ElementType type = tensor.data_type();
  if (type == onnx::FLOAT32) return all(tensor.float_data());
  if (type == onnx::FLOAT64) return all(tensor.double_data());
  if (type == onnx::INT64) return all(tensor.int64_data());
  if (!IsRealType(type)) return all(tensor.int32_data());
  const std::vector<uint16_t> bits(tensor.int32_data().begin(), tensor.int32_data().end());
  return DecodeNumbers<double>(NumberTypeOf(type),
                               {reinterpret_cast<const char*>(bits.data()), 2 * bits.size()});
}

// Returns -1 unless `text` is a whole number.
int64_t ParseCount(const std::string& text) {
  int64_t count = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), count);
  return failure == std::errc() && end == text.data() + text.size() ? count : -1;
}

}  // namespace

bool IsRealType(int64_t type) {
  return type == onnx::FLOAT32 || type == onnx::FLOAT64 || type == onnx::FLOAT16 ||
         type == onnx::BFLOAT16;
}

OnnxFile::OnnxFile(const InputFile& file) : file_(file), bytes_(std::ssize(file.content)) {
  const ProtobufSilencer silencer;
  int64_t parts = 0;
  if (!IsOnnx(file.content) || !CountParts(file, file.content, Part::kModel, parts) ||
      !model_.ParsePartialFromString(file.content)) {
    throw WrongKind(file, GuessKind(file.content), FileKind::kOnnx);
  }
  if (graph().node_size() > kMaxLayers) {
    throw file.Fault(fmt::format("it has more nodes than the limit of {}", kMaxLayers),
                     "export a part of the model");
  }
  for (const onnx::Model::OperatorSet& set : model_.opset_import()) {
    if (set.domain().empty() || set.domain() == "ai.onnx") opset_ = set.version();
  }
  if (opset_ == 0) throw Damaged("it names no version of ONNX's operators");
  if (opset_ < kOldestOpset) {
    throw Error(path(), fmt::format("it uses version {} of ONNX's operators", opset_),
                fmt::format("export it with opset {} or later", kOldestOpset));
  }
  std::map<fs::path, int64_t> claimed;
  for (const onnx::Tensor& tensor : graph().initializer()) {
    if (tensor.data_location() != kExternal) continue;
    const ExternalPart part = FindExternal(tensor);
    claimed[part.path] += part.bytes;
    bytes_ += part.bytes;
    if (claimed[part.path] > part.file_bytes) {
      throw Damaged(LabelOf(tensor) + " overlaps another in its external data");
    }
    if (std::cmp_greater(bytes_, kMaxProtobufBytes)) {
      throw Error(path(), "with its external data it is over the limit of 2 GB",
                  "export a part of the model");
    }
  }
}

Error OnnxFile::Damaged(std::string_view cause) const {
  return file_.Fault(cause, "the model is cut short or damaged; download, copy or export it again");
}

int64_t OnnxFile::BytesOf(const onnx::Tensor& tensor) const {
  if (!tensor.has_data_type()) {
    throw Error(path(), LabelOf(tensor) + " has a type of element that Doppio does not read",
                "export the model with float32 weights");
  }
  const Shape shape(Ints(tensor.dims().begin(), tensor.dims().end()));
  if (!IsValidShape(shape)) {
    throw Damaged(fmt::format("{} has the shape {}", LabelOf(tensor), Printable(shape.ToString())));
  }
  return shape.Count() * static_cast<int64_t>(BytesPerNumber(NumberTypeOf(tensor.data_type())));
}

OnnxFile::ExternalPart OnnxFile::FindExternal(const onnx::Tensor& tensor) const {
  ExternalPart part{.bytes = BytesOf(tensor)};
  std::string location;
  int64_t length = part.bytes;
  for (const onnx::Property& entry : tensor.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") part.offset = ParseCount(entry.value());
    if (entry.key() == "length") length = ParseCount(entry.value());
  }
  const auto refusal = [&](std::string_view cause, std::string_view fix) {
    return Error(path(),
                 fmt::format("{} has its data in \"{}\", which {}", LabelOf(tensor),
                             Printable(location), cause),
                 fix);
  };
  const auto outside = [&] {
    return refusal("is outside the model's folder",
                   "put the data itself beside the model, and not a link to it");
  };
  const fs::path relative(location);
  if (relative.is_absolute() ||
      std::find(relative.begin(), relative.end(), "..") != relative.end() ||
      location.find('\0') != std::string::npos) {
    throw outside();
  }
  std::error_code failure;
  const fs::path folder = fs::canonical(FolderOf(path()), failure);
  if (!failure) part.path = fs::canonical(folder / relative, failure);
  if (!failure && std::ranges::mismatch(folder, part.path).in1 != folder.end()) throw outside();
  // Only a plain file has a size, so a pipe or a device is never opened.
  if (!failure) part.file_bytes = static_cast<int64_t>(fs::file_size(part.path, failure));
  if (failure) {
    throw refusal("cannot be read: " + failure.message(), "copy that file along with the model");
  }
  if (length != part.bytes || part.offset < 0 || part.offset > part.file_bytes - part.bytes) {
    throw refusal(
        fmt::format("has {} bytes and does not hold it where the model says", part.file_bytes),
        "download, copy or export both files again");
  }
  return part;
}

std::string OnnxFile::ReadExternal(const onnx::Tensor& tensor) const {
  const ExternalPart part = FindExternal(tensor);
  if (part.bytes > bytes_) throw Damaged(LabelOf(tensor) + " is larger than the whole model");
  std::string data(part.bytes, '\0');
  std::ifstream stream(part.path, std::ios::binary);
  if (stream.seekg(part.offset).read(data.data(), part.bytes)) return data;
  throw Error(part.path.string(), "cannot read " + LabelOf(tensor),
              "give this user permission to read the file");
}

Constant OnnxFile::Read(const onnx::Tensor& tensor) const {
  const int64_t bytes = BytesOf(tensor);
  const NumberType type = NumberTypeOf(tensor.data_type());
  Constant constant{.shape = Shape(Ints(tensor.dims().begin(), tensor.dims().end())),
                    .is_integer = !IsRealType(tensor.data_type()),
                    .name = tensor.name()};
  if (tensor.data_location() == kExternal) {
    constant.values = DecodeNumbers<double>(type, ReadExternal(tensor));
  } else if (!tensor.has_raw_data()) {
    constant.values = ListedValues(tensor);
  } else if (std::ssize(tensor.raw_data()) == bytes) {
    constant.values = DecodeNumbers<double>(type, tensor.raw_data());
  }
  if (std::ssize(constant.values) == constant.shape.Count()) return constant;
  throw Damaged(fmt::format("the values of {} do not fill its shape {}", LabelOf(tensor),
                            constant.shape.ToString()));
}

}  // namespace doppio::importer
