#pragma once

#include <google/protobuf/io/coded_stream.h>

#include <cstdint>
#include <string_view>

namespace doppio {

// The low bits of a tag, as protobuf's encoding defines them. Caffe's files have no groups.
enum class WireType : uint32_t { kVarint = 0, kFixed64 = 1, kLengthDelimited = 2, kFixed32 = 5 };

constexpr uint32_t WireTag(int field, WireType type) {
  return static_cast<uint32_t>(field) << 3 | static_cast<uint32_t>(type);
}
constexpr int FieldOfTag(uint32_t tag) { return static_cast<int>(tag >> 3); }
constexpr WireType TypeOfTag(uint32_t tag) { return static_cast<WireType>(tag & 7); }

// Passes over the value whose tag has just been read. Returns false if the value is damaged.
inline bool SkipValue(google::protobuf::io::CodedInputStream& in, uint32_t tag) {
  uint64_t number = 0;
  int length = 0;
  switch (TypeOfTag(tag)) {
    case WireType::kVarint:
      return in.ReadVarint64(&number);
    case WireType::kFixed64:
      return in.Skip(8);
    case WireType::kLengthDelimited:
      return in.ReadVarintSizeAsInt(&length) && in.Skip(length);
    case WireType::kFixed32:
      return in.Skip(4);
  }
  return false;
}

// Calls visit(number, bytes) for each string and message in `message`, which has at most 2 GB.
// Returns false if the message is damaged.
template <typename Visit>
[[nodiscard]] bool VisitParts(std::string_view message, const Visit& visit) {
  const int size = static_cast<int>(message.size());
  google::protobuf::io::CodedInputStream in(reinterpret_cast<const uint8_t*>(message.data()), size);
  while (in.CurrentPosition() < size) {
    const uint32_t tag = in.ReadTag();
    if (FieldOfTag(tag) == 0) return false;
    if (TypeOfTag(tag) != WireType::kLengthDelimited) {
      if (!SkipValue(in, tag)) return false;
      continue;
    }
    int length = 0;
    if (!in.ReadVarintSizeAsInt(&length) || !in.Skip(length)) return false;
    visit(FieldOfTag(tag), message.substr(in.CurrentPosition() - length, length));
  }
  return true;
}

}  // namespace doppio
