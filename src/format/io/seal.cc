#include "format/io/seal.h"

#include <fmt/core.h>
#include <zlib.h>

#include <cstring>

#include "caffe.pb.h"
#include "format/io/file_kind.h"
#include "format/io/peek.h"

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
std::optional<size_t> OffsetOfSeal(std::string_view content) {
  if (content.starts_with(kChecksumTag)) return 0;
  if (!IsHdf5(content) || content.size() < kSealBytes) return {};
  const size_t place = content.size() - kSealBytes;
  // The tags of a state's label and of a seal have the same second byte.
  const uint64_t end = EndOfHdf5(content).value_or(content.size());
  const bool has_trailer = end < content.size() - 1 && content[end + 1] == kChecksumTag[1];
  if (end == place || has_trailer || ParseSeal(content.substr(place))) return place;
  return {};
}

// Extends `crc` over `content`, skipping the checksum of the seal that begins at `place`.
uint32_t CrcAroundChecksum(uint32_t crc, std::string_view content, size_t place) {
  return ExtendCrc(ExtendCrc(crc, content.substr(0, place + kChecksumTag.size())),
                   content.substr(place + kChecksumEnd));
}

}  // namespace

uint32_t ExtendCrc(uint32_t crc, std::string_view bytes) {
  if (bytes.empty()) return crc;  // zlib takes a null pointer as a request for the first value.
  return static_cast<uint32_t>(
      crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

SealWriter::SealWriter(DraftFile& file, bool is_hdf5) : file_(file), is_hdf5_(is_hdf5) {
  if (!is_hdf5) file.Append(std::string(kSealBytes, '\0'));
}

void SealWriter::Append(std::string_view bytes) {
  checksum_ = ExtendCrc(checksum_, bytes);
  bytes_ += bytes.size();
  file_.Append(bytes);
}

uint32_t SealWriter::Finish(uint32_t version) {
  caffe::Seal seal;
  seal.set_checksum(0);
  seal.set_version(version);
  seal.set_file_bytes(bytes_ + kSealBytes);
  const std::string blank = seal.SerializeAsString();
  seal.set_checksum(
      is_hdf5_ ? CrcAroundChecksum(checksum_, blank, 0)
               : static_cast<uint32_t>(crc32_combine(CrcAroundChecksum(0, blank, 0), checksum_,
                                                     static_cast<z_off_t>(bytes_))));
  file_.WriteAt(is_hdf5_ ? bytes_ : 0, seal.SerializeAsString());
  return seal.checksum();
}

std::string_view TrimHdf5(std::string_view image) {
  return image.substr(0, EndOfHdf5(image).value_or(image.size()));
}

std::optional<Seal> SealOf(std::string_view content) {
  const std::optional<size_t> place = OffsetOfSeal(content);
  const std::optional<caffe::Seal> seal = place ? ParseSeal(content.substr(*place)) : std::nullopt;
  if (!seal) return {};
  return Seal{seal->checksum(), seal->version()};
}

std::optional<Seal> CheckSeal(const InputFile& file) {
  const std::string_view content = file.content;
  const std::optional<size_t> place = OffsetOfSeal(content);
  if (!place) return {};
  const std::optional<caffe::Seal> seal = ParseSeal(content.substr(*place));
  if (!seal) throw file.Fault("it is cut short or damaged where its checksum lies", kFix);
  if (seal->file_bytes() != content.size()) {
    throw file.Fault(fmt::format("it is {}: it was written with {} bytes",
                                 content.size() < seal->file_bytes() ? "cut short" : "damaged",
                                 seal->file_bytes()),
                     kFix);
  }
  if (seal->checksum() != CrcAroundChecksum(0, content, *place)) {
    throw file.Fault("it is damaged: its content does not match its checksum", kFix);
  }
  return Seal{seal->checksum(), seal->version()};
}

std::optional<Seal> PeekSeal(const std::string& path) {
  constexpr auto kBytes = static_cast<int64_t>(kSealBytes);
  const std::string head = PeekAt(path, 0, kBytes);
  return SealOf(IsHdf5(head) ? head + PeekAt(path, -kBytes, kBytes) : head);
}

uint32_t ChecksumOf(std::string_view content) {
  const std::optional<Seal> seal = SealOf(content);
  return seal ? seal->checksum : ExtendCrc(0, content);
}

}  // namespace doppio
