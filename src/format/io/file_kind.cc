#include "format/io/file_kind.h"

#include <fmt/core.h>
#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <cstdint>
#include <string>

#include "format/io/seal.h"
#include "format/io/wire_format.h"

namespace doppio {
namespace {

constexpr size_t kHeadBytes = 4096;

// The tags that start a field on protobuf's wire.
constexpr uint32_t NumberTag(uint32_t field) { return field << 3; }
constexpr uint32_t BytesTag(uint32_t field) { return field << 3 | 2; }

FileKind TextKind(std::string_view content) {
  if (content.starts_with("version https://git-lfs")) return FileKind::kLfsPointer;
  const size_t first = content.find_first_not_of(" \t\r\n\xEF\xBB\xBF");
  const bool is_markup = first != std::string_view::npos && content[first] == '<' &&
                         !content.substr(first).starts_with("<<");  // Git's conflict marker.
  return is_markup ? FileKind::kWebPage : FileKind::kText;
}

struct KindWords {
  std::string_view name;
  std::string_view advice;  // The fix for a user who gave such a file in the wrong place.
};

KindWords WordsFor(FileKind kind) {
  switch (kind) {
    case FileKind::kNet:
      return {"a net prototxt", "a net goes to --model, or in a solver's `net` field"};
    case FileKind::kSolver:
      return {"a solver prototxt", "a solver goes to --solver"};
    case FileKind::kWeights:
      return {"a .caffemodel", "a .caffemodel goes to --weights"};
    case FileKind::kSolverState:
      return {"a .solverstate", "a .solverstate goes to --snapshot"};
    case FileKind::kBlob:
      return {"a .binaryproto blob", "a mean image goes in a layer's `mean_file`"};
    case FileKind::kHdf5:
      return {"HDF5 data", "weights go to --weights, and a solver state to --snapshot"};
    case FileKind::kOnnx:
      return {"an ONNX model", "caffe import makes a net of an ONNX model"};
    case FileKind::kSafetensors:
      return {"a .safetensors file", "a .safetensors file goes to --weights"};
    case FileKind::kPyTorch:
      return {"a PyTorch checkpoint", "PyTorch can save a model as ONNX or as safetensors"};
    case FileKind::kEmpty:
      return {"an empty file", "download, copy or write it again"};
    case FileKind::kWebPage:
      return {"a web page (HTML)", "download the file itself, not the page that shows it"};
    case FileKind::kLfsPointer:
      return {"a Git LFS pointer", "fetch the file itself with `git lfs pull`"};
    case FileKind::kArchive:
      return {"a gzip or zip archive", "unpack it first"};
    case FileKind::kText:
      return {"text", "a prototxt goes to --model or --solver"};
    case FileKind::kUnknown:
      break;
  }
  return {"binary data of another kind", "check the path"};
}

}  // namespace

bool IsHdf5(std::string_view content) { return content.starts_with("\x89HDF"); }

// A solver state starts with a number too, but only ONNX has field 7, its graph, soon after it.
bool IsOnnx(std::string_view content) {
  constexpr int kMostFieldsBefore = 16;
  google::protobuf::io::CodedInputStream wire(
      reinterpret_cast<const uint8_t*>(content.data()),
      static_cast<int>(std::min(content.size(), kMaxProtobufBytes)));
  for (int count = 0; count < kMostFieldsBefore; ++count) {
    const uint32_t tag = wire.ReadTag();
    if ((count == 0) != (tag == NumberTag(1)) || tag == NumberTag(2)) return false;
    if (tag == BytesTag(7)) return true;
    if (tag == 0 || !SkipValue(wire, tag)) return false;
  }
  return false;
}

// The file starts with its header's length, in eight bytes of which the highest come last.
bool IsSafetensors(std::string_view content) {
  return content.size() > 8 && content[6] == 0 && content[7] == 0 && content[8] == '{' &&
         !SealOf(content);
}

bool IsText(std::string_view content) {
  return std::ranges::none_of(content.substr(0, kHeadBytes),
                              [](unsigned char c) { return c < '\t' || (c > '\r' && c < ' '); });
}

FileKind BinaryProtoKind(std::string_view content) {
  if (SealOf(content)) content.remove_prefix(kSealBytes);
  google::protobuf::io::CodedInputStream wire(
      reinterpret_cast<const uint8_t*>(content.data()),
      static_cast<int>(std::min(content.size(), kHeadBytes)));
  switch (wire.ReadTag()) {
    case NumberTag(1): {  // A state's `iter` or a blob's `num`, which `channels` follows.
      uint64_t skipped = 0;
      const bool is_blob = wire.ReadVarint64(&skipped) && wire.ReadTag() == NumberTag(2);
      return is_blob ? FileKind::kBlob : FileKind::kSolverState;
    }
    case NumberTag(1000):  // random_seed, which comes first in our states without a seal
    case BytesTag(1001):   // progress
      return FileKind::kSolverState;
    case BytesTag(5):  // data
    case BytesTag(7):  // shape
      return FileKind::kBlob;
    case BytesTag(1):    // name
    case BytesTag(2):    // layers
    case BytesTag(3):    // input
    case NumberTag(5):   // force_backward
    case BytesTag(6):    // state
    case NumberTag(7):   // debug_info
    case BytesTag(9):    // Intel's engine
    case BytesTag(10):   // Intel's compile_net_state
    case NumberTag(11):  // NVIDIA's default_forward_type
    case BytesTag(100):  // layer
      return FileKind::kWeights;
    default:
      return FileKind::kUnknown;
  }
}

FileKind GuessKind(std::string_view content) {
  if (content.empty()) return FileKind::kEmpty;
  if (IsHdf5(content)) return FileKind::kHdf5;
  if (IsSafetensors(content)) return FileKind::kSafetensors;
  if (IsOnnx(content)) return FileKind::kOnnx;
  if (content.starts_with("PK\3\4") &&
      content.substr(0, kHeadBytes).find("/data.pkl") != std::string_view::npos) {
    return FileKind::kPyTorch;
  }
  if (content.starts_with("\x1f\x8b") || content.starts_with("PK\3\4")) return FileKind::kArchive;
  return IsText(content) ? TextKind(content) : BinaryProtoKind(content);
}

Error WrongKind(const InputFile& file, FileKind found, FileKind expected) {
  const std::string_view wanted = WordsFor(expected).name;
  if (found == expected) {
    return file.Fault(fmt::format("this is {} that is cut short or damaged", wanted),
                      "download or copy it again, and compare its size with the original's");
  }
  const auto [name, advice] = WordsFor(found);
  return file.Fault(fmt::format("this looks like {}, not {}", name, wanted),
                    fmt::format("give {} here; {}", wanted, advice));
}

}  // namespace doppio
