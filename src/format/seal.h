#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "format/input_file.h"

// The checksum, version and size that a snapshot's files carry. A seal counts only in its place: at
// the start of a binaryproto, or after the end of an HDF5 file. A program that edits the file and
// saves it again drops the seal or moves it, so its work is not taken for damage.
namespace doppio {

// Of what we add to snapshots. It rises when an earlier reader would resume a run wrongly.
inline constexpr uint32_t kSnapshotVersion = 1;
inline constexpr size_t kSealBytes = 22;

struct Seal {
  uint32_t checksum = 0;
  uint32_t version = 0;
};

// Requires: `content` is HDF5, or kSealBytes of room and then a binaryproto.
void AddSeal(std::string& content);

// The seal that `content` claims, if it has a whole one.
std::optional<Seal> SealOf(std::string_view content);
// The same, but throws Error if the file is not as it was sealed.
std::optional<Seal> CheckSeal(const InputFile& file);

}  // namespace doppio
