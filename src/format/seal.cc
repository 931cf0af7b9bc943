#include "format/seal.h"

#include <fmt/core.h>
#include <glog/logging.h>
#include <zlib.h>

#include <cstring>

#include "caffe.pb.h"
#include "format/file_kind.h"

namespace doppio {
namespace {

// A seal starts with its checksum: the field's tag, and then the value.
constexpr std::string_view kChecksumTag = "\x85\x7d";
constexpr size_t kChecksumEnd = kChecksumTag.size() + sizeof(uint32_t);

constexpr const char* kFix = "download or copy it again, or use an earlier snapshot";

std::optional<caffe::Seal> ParseSeal(std::string_view bytes) {
  caffe::Seal seal;
  const bool parsed = bytes.size() >= kSealBytes && seal.ParseFromArray(bytes.data(), kSealBytes);
  if (!parsed || !seal.has_checksum() || !seal.has_version() || !seal.has_file_bytes()) return {};
  return seal;
}

// Where the superblock says that the file ends, if it is of the version that we write.
std::optional<uint64_t> EndOfHdf5(std::string_view content) {
  constexpr std::string_view kStart = "\x89HDF\r\n\x1a\n\2\x08";  // Version 2, 8-byte addresses.
  constexpr size_t kEndAddress = 28;
  uint64_t end = 0;
  if (!content.starts_with(kStart) || content.size() < kEndAddress + sizeof(end)) return {};
  std::memcpy(&end, content.data() + kEndAddress, sizeof(end));
  return end;
}

// Where the seal begins, even if it is damaged.
std::optional<size_t> PlaceOfSeal(std::string_view content) {
  if (content.starts_with(kChecksumTag)) return 0;
  if (!IsHdf5(content) || content.size() < kSealBytes) return {};
  const size_t place = content.size() - kSealBytes;
  if (EndOfHdf5(content) == place || ParseSeal(content.substr(place))) return place;
  return {};
}

// Of all but the checksum's own bytes.
uint32_t ChecksumOf(std::string_view content, size_t place) {
  uLong sum = 0;
  for (const std::string_view part :
       {content.substr(0, place + kChecksumTag.size()), content.substr(place + kChecksumEnd)}) {
    sum = crc32_z(sum, reinterpret_cast<const Bytef*>(part.data()), part.size());
  }
  return static_cast<uint32_t>(sum);
}

}  // namespace

void AddSeal(std::string& content) {
  // HDF5 may leave spare bytes after its end.
  const size_t place = IsHdf5(content) ? EndOfHdf5(content).value_or(content.size()) : 0;
  if (place > 0) content.resize(place + kSealBytes);
  caffe::Seal seal;
  seal.set_version(kSnapshotVersion);
  seal.set_file_bytes(content.size());
  const auto store = [&](uint32_t checksum) {
    seal.set_checksum(checksum);
    const bool fits = seal.SerializeToArray(content.data() + place, kSealBytes);
    CHECK(fits);
  };
  store(0);
  store(ChecksumOf(content, place));
}

std::optional<Seal> SealOf(std::string_view content) {
  const std::optional<size_t> place = PlaceOfSeal(content);
  const std::optional<caffe::Seal> seal = place ? ParseSeal(content.substr(*place)) : std::nullopt;
  if (!seal) return {};
  return Seal{seal->checksum(), seal->version()};
}

std::optional<Seal> CheckSeal(const InputFile& file) {
  const std::string_view content = file.content;
  const std::optional<size_t> place = PlaceOfSeal(content);
  if (!place) return {};
  const std::optional<caffe::Seal> seal = ParseSeal(content.substr(*place));
  if (!seal) throw file.Fault("it is cut short or damaged where its checksum lies", kFix);
  if (seal->file_bytes() != content.size()) {
    throw file.Fault(fmt::format("it is {}: it was written with {} bytes",
                                 content.size() < seal->file_bytes() ? "cut short" : "damaged",
                                 seal->file_bytes()),
                     kFix);
  }
  if (seal->checksum() != ChecksumOf(content, *place)) {
    throw file.Fault("it is damaged: its content does not match its checksum", kFix);
  }
  return Seal{seal->checksum(), seal->version()};
}

}  // namespace doppio
