#include "format/io/npy_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>

#include "base/text.h"
#include "base/utf8.h"

namespace doppio {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kNpyMagic = "\x93NUMPY";

Error DamagedNpy(const InputFile& file) {
  return file.Fault("the NumPy array is cut short or damaged", "copy or save it again");
}

// The header is a Python dictionary. Returns the text between `open` and `close` that follows
// `key`.
std::string_view NpyEntry(const InputFile& file, std::string_view header, std::string_view key,
                          char open, char close) {
  const size_t place = header.find(key);
  if (place == std::string_view::npos) throw DamagedNpy(file);
  const size_t begin = header.find(open, place + key.size());
  if (begin == std::string_view::npos) throw DamagedNpy(file);
  return header.substr(begin + 1, header.find(close, begin + 1) - begin - 1);
}

Shape NpyShape(const InputFile& file, std::string text) {
  // Python 2 wrote a long integer with an L.
  std::erase_if(text, [](char c) { return c == ' ' || c == 'L'; });
  std::vector<int64_t> dims;
  for (const std::string& word : Split(text, ',')) {
    const char* end = word.data() + word.size();
    const auto [stop, error] = std::from_chars(word.data(), end, dims.emplace_back());
    if (error != std::errc() || stop != end || dims.back() < 0) throw DamagedNpy(file);
  }
  return Shape(dims);
}

template <typename Value>
std::vector<float> NpyValues(const InputFile& file, std::string_view bytes, int64_t count) {
  if (static_cast<size_t>(count) > bytes.size() / sizeof(Value)) throw DamagedNpy(file);
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) {
    Value value{};
    std::memcpy(&value, &bytes[i * sizeof(Value)], sizeof(Value));
    values[i] = static_cast<float>(value);
  }
  return values;
}

std::vector<float> FromColumnMajor(const std::vector<float>& values, const Shape& shape) {
  std::vector<float> rows(values.size());
  for (int64_t from = 0; from < std::ssize(values); ++from) {
    int64_t to = 0;
    int64_t rest = from;
    for (const int64_t extent : shape.dims()) {
      to = to * extent + rest % extent;
      rest /= extent;
    }
    rows[to] = values[from];
  }
  return rows;
}

}  // namespace

bool IsNpy(std::string_view content) { return content.starts_with(kNpyMagic); }

StoredBlob ParseNpy(const InputFile& file) {
  // Two bytes give the version. The header's length has two more in version 1, and four later.
  std::string_view rest = std::string_view(file.content).substr(kNpyMagic.size());
  const size_t length_bytes = rest.starts_with('\1') ? 2 : 4;
  if (rest.size() < 2 + length_bytes) throw DamagedNpy(file);
  uint32_t length = 0;
  std::memcpy(&length, &rest[2], length_bytes);
  rest.remove_prefix(2 + length_bytes);
  if (length > rest.size()) throw DamagedNpy(file);
  const std::string_view header = rest.substr(0, length);
  rest.remove_prefix(length);

  StoredBlob blob{NpyShape(file, std::string(NpyEntry(file, header, "'shape'", '(', ')')))};
  const std::string_view type = NpyEntry(file, header, "'descr'", '\'', '\'');
  if (type == "<f4") {
    blob.data = NpyValues<float>(file, rest, blob.shape.Count());
  } else if (type == "<f8") {
    blob.data = NpyValues<double>(file, rest, blob.shape.Count());
  } else if (type == "|u1") {
    blob.data = NpyValues<uint8_t>(file, rest, blob.shape.Count());
  } else {
    throw file.Fault(fmt::format("the NumPy array has the type \"{}\"", Printable(type)),
                     "save array.astype(numpy.float32) instead");
  }
  if (NpyEntry(file, header, "'fortran_order'", ':', ',').ends_with("True")) {
    blob.data = FromColumnMajor(blob.data, blob.shape);
  }
  return blob;
}

}  // namespace doppio
