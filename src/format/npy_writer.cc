#include "format/npy_writer.h"

#include <fmt/core.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <filesystem>
#include <random>
#include <string_view>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "format/atomic_file.h"

namespace doppio {
namespace {

// Version 1.0: a signature, the length of the rest in two bytes, and a Python dictionary, padded
// to 64 bytes. The length does not depend on `rows`, so the header can be written last.
std::string HeaderOf(int64_t rows, const Shape& row) {
  constexpr std::string_view kSignature("\x93NUMPY\x01\x00", 8);
  constexpr int64_t kLead = kSignature.size() + 2;
  std::string text = fmt::format("{{'descr': '{}f4', 'fortran_order': False, 'shape': ({:19},",
                                 std::endian::native == std::endian::little ? '<' : '>', rows);
  for (const int64_t dim : row.dims()) text += fmt::format(" {},", dim);
  text += ")}";
  text.resize(RoundUp(kLead + std::ssize(text) + 1, 64) - kLead, ' ');
  text.back() = '\n';
  return std::string(kSignature) + static_cast<char>(text.size() % 256) +
         static_cast<char>(text.size() / 256) + text;
}

}  // namespace

NpyWriter::NpyWriter(std::string path, Shape row)
    : path_(std::move(path)),
      draft_path_(std::filesystem::path(path_).replace_filename(
          fmt::format(".doppio-{:08x}.tmp", std::random_device()()))),
      row_(std::move(row)) {
  PrepareOutputPath(path_, "");
  file_ = std::fopen(draft_path_.c_str(), "wxe");
  Require(file_ != nullptr);
}

NpyWriter::~NpyWriter() {
  if (file_ != nullptr) std::fclose(file_);
  unlink(draft_path_.c_str());
}

void NpyWriter::Append(std::span<const float> rows) {
  if (rows_ == 0) Require(fseeko(file_, std::ssize(HeaderOf(0, row_)), SEEK_SET) == 0);
  Require(std::fwrite(rows.data(), sizeof(float), rows.size(), file_) == rows.size());
  rows_ += std::ssize(rows) / row_.Count();
}

void NpyWriter::Close() {
  const std::string header = HeaderOf(rows_, row_);
  Require(fseeko(file_, 0, SEEK_SET) == 0 &&
          std::fwrite(header.data(), 1, header.size(), file_) == header.size() &&
          std::fflush(file_) == 0);
  Require(fsync(fileno(file_)) == 0 || errno == EINVAL);  // EINVAL: it cannot sync.
  Require(std::fclose(std::exchange(file_, nullptr)) == 0);
}

void NpyWriter::Finish() { Require(std::rename(draft_path_.c_str(), path_.c_str()) == 0); }

void NpyWriter::Require(bool succeeded) const {
  if (succeeded) return;
  throw Error("",
              fmt::format("cannot write \"{}\": {}", path_, std::generic_category().message(errno)),
              "free some space, or write to another disk");
}

}  // namespace doppio
