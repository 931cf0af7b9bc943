#pragma once

#include <cstddef>
#include <limits>
#include <string_view>

#include "base/error.h"
#include "format/io/input_file.h"

namespace doppio {

// Protobuf counts bytes in an int.
inline constexpr size_t kMaxProtobufBytes = std::numeric_limits<int>::max();

// What a file holds, or seems to. The last ones are what users hand over by mistake.
enum class FileKind {
  kNet,
  kSolver,
  kWeights,
  kSolverState,
  kBlob,
  kHdf5,
  kOnnx,
  kSafetensors,
  kPyTorch,
  kEmpty,
  kWebPage,
  kLfsPointer,
  kArchive,
  kText,
  kUnknown,
};

bool IsHdf5(std::string_view content);
bool IsOnnx(std::string_view content);
bool IsSafetensors(std::string_view content);
// Whether `content` starts with no control characters other than white space.
bool IsText(std::string_view content);

// Returns kWeights, kSolverState, kBlob or kUnknown, judging by the first fields of a binaryproto.
FileKind BinaryProtoKind(std::string_view content);
// A guess from the first bytes, to explain why a file could not be read.
FileKind GuessKind(std::string_view content);

// Returns an error that says what the file is and what belongs there. If the kinds are equal, it
// says that the file is cut short or damaged.
Error WrongKind(const InputFile& file, FileKind found, FileKind expected);

}  // namespace doppio
