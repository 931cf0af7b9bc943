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

// The versions of what we add to each file. One rises when an earlier reader would go on wrongly.
inline constexpr uint32_t kWeightsVersion = 1;
inline constexpr uint32_t kStateVersion = 2;
inline constexpr size_t kSealBytes = 22;

struct Seal {
  uint32_t checksum = 0;
  uint32_t version = 0;
};

// The CRC-32 of `bytes` after those that gave `crc`. That of no bytes is 0.
uint32_t ExtendCrc(uint32_t crc, std::string_view bytes);

// Streams a file's content into an empty draft, and seals it. Each method throws Error.
class SealWriter {
 public:
  SealWriter(DraftFile& file, bool is_hdf5);

  void Append(std::string_view bytes);
  // Returns the checksum.
  uint32_t Finish(uint32_t version);

 private:
  DraftFile& file_;
  bool is_hdf5_;
  uint32_t checksum_ = 0;
  size_t bytes_ = 0;
};

// An HDF5 file without the spare bytes that the library may leave after its end.
std::string_view TrimHdf5(std::string_view image);

// The seal that `content` claims, if it has a whole one.
std::optional<Seal> SealOf(std::string_view content);
// The same, but throws Error if the file is not as it was sealed.
std::optional<Seal> CheckSeal(const InputFile& file);
// The same as SealOf, from the two ends of the file at `path`.
std::optional<Seal> PeekSeal(const std::string& path);

// What tells a file from others: the checksum of its seal, or else that of its content.
uint32_t ChecksumOf(std::string_view content);

}  // namespace doppio
