#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "format/io/atomic_file.h"
#include "format/io/input_file.h"

// The checksum, version and size that a snapshot's files carry. A seal counts only in its place: at
// the start of a binaryproto, or after the end of an HDF5 file. A program that edits the file and
// saves it again drops the seal or moves it, so its work is not taken for damage.
namespace doppio {

// The versions of Doppio's additions to each file format. Raise one when an earlier reader would
// misread the file.
inline constexpr uint32_t kWeightsVersion = 1;
inline constexpr uint32_t kStateVersion = 2;
inline constexpr size_t kSealBytes = 22;

struct Seal {
  uint32_t checksum = 0;
  uint32_t version = 0;
};

// Extends the CRC-32 `crc` over `bytes`. The CRC of no bytes is 0.
uint32_t ExtendCrc(uint32_t crc, std::string_view bytes);

// Streams a file's content into an empty draft, and seals it. Each method throws Error.
class SealWriter {
 public:
  SealWriter(DraftFile& file, bool is_hdf5);

  void Append(std::string_view bytes);
  // Writes the seal and returns its checksum.
  uint32_t Finish(uint32_t version);

 private:
  DraftFile& file_;
  bool is_hdf5_;
  uint32_t checksum_ = 0;
  size_t bytes_ = 0;
};

// An HDF5 file without the spare bytes that the library may leave after its end.
std::string_view TrimHdf5(std::string_view image);

// Returns the seal in `content`, if it has a whole one, without verifying it.
std::optional<Seal> SealOf(std::string_view content);
// Returns the seal of `file`, if it has one. Throws Error if the content does not match the seal.
std::optional<Seal> CheckSeal(const InputFile& file);
// Returns the seal of the file at `path` without verifying it. Only the file's two ends are read.
std::optional<Seal> PeekSeal(const std::string& path);

// Returns a checksum that identifies a file: that of its seal, or else the CRC of its content.
uint32_t ChecksumOf(std::string_view content);

}  // namespace doppio
