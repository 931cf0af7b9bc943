#include "report/event_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <chrono>
#include <cstring>

#include "tensorboard.pb.h"

namespace doppio {
namespace {

static_assert(std::endian::native == std::endian::little);

template <typename Number>
std::string BytesOfNumber(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

// `bytes`, and their CRC-32C under TFRecord's mask. zlib has only the other polynomial.
std::string WithChecksum(const std::string& bytes) {
  uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78U : 0);
  }
  return bytes + BytesOfNumber<uint32_t>(std::rotr(~crc, 15) + 0xA282EAD8U);
}

tensorboard::Event EventAt(int64_t step) {
  tensorboard::Event event;
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  event.set_wall_time(now.count());
  event.set_step(step);
  return event;
}

// TensorBoard reads files in the order of their names, and another host's clock may be behind.
int64_t TimeForName(const std::filesystem::path& folder) {
  auto seconds = static_cast<int64_t>(EventAt(0).wall_time());
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(EventFile::kPrefix) || !name.ends_with(EventFile::kSuffix)) continue;
    const std::optional<double> time = ParseNumber(name.substr(EventFile::kPrefix.size(), 10));
    if (time && *time < 1e10) seconds = std::max(seconds, static_cast<int64_t>(*time) + 1);
  }
  return seconds;
}

}  // namespace

EventFile::EventFile(const std::filesystem::path& folder, int64_t first_iteration)
    : path_(folder / fmt::format("{}{:010}{}", kPrefix, TimeForName(folder), kSuffix)),
      stream_(path_, std::ios::binary) {
  tensorboard::Event version = EventAt(0);
  version.set_file_version("brain.Event:2");
  Append(version.SerializeAsString());
  tensorboard::Event start = EventAt(first_iteration);
  start.mutable_session_log()->set_status(tensorboard::Event::SessionLog::START);
  Append(start.SerializeAsString());
}

void EventFile::Add(int64_t iteration, const std::vector<Reading>& readings) {
  if (readings.empty()) return;
  tensorboard::Event event = EventAt(iteration);
  for (const auto& [name, value] : readings) {
    tensorboard::Event::Summary::Value& scalar = *event.mutable_summary()->add_value();
    scalar.set_tag(name);
    scalar.set_simple_value(static_cast<float>(value));
  }
  Append(event.SerializeAsString());
}

void EventFile::Append(const std::string& record) {
  stream_ << WithChecksum(BytesOfNumber<uint64_t>(record.size())) << WithChecksum(record);
  if (stream_.flush()) return;
  throw Error(path_.string(), fmt::format("cannot write it: {}", std::strerror(errno)),
              "make room on that disk");
}

}  // namespace doppio
