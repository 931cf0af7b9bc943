#include "format/io/npy_writer.h"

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

namespace doppio {
namespace {

constexpr std::string_view kNpySignature("\x93NUMPY\x01\x00", 8);
constexpr int64_t kNpyLeadBytes = kNpySignature.size() + 2;
constexpr size_t kRowCountWidth = 19;  // The digits of the largest int64_t.

std::string TextBeforeRowCount() {
  return fmt::format("{{'descr': '{}f4', 'fortran_order': False, 'shape': (",
                     std::endian::native == std::endian::little ? '<' : '>');
}

// Version 1.0: a signature, the length of the rest in two bytes, and a Python dictionary, padded
// to 64 bytes. The length does not depend on `rows`, so the header can be written last.
std::string HeaderOf(int64_t rows, const Shape& row) {
  std::string text = fmt::format("{}{:{}},", TextBeforeRowCount(), rows, kRowCountWidth);
  for (const int64_t dim : row.dims()) text += fmt::format(" {},", dim);
  text += ")}";
  text.resize(RoundUp(kNpyLeadBytes + std::ssize(text) + 1, 64) - kNpyLeadBytes, ' ');
  text.back() = '\n';
  return std::string(kNpySignature) + static_cast<char>(text.size() % 256) +
         static_cast<char>(text.size() / 256) + text;
}

// Recognises NpyWriter's files by the blanks before the number of rows, which NumPy does not write.
bool IsFromNpyWriter(const std::string& path) {
  const std::string text = TextBeforeRowCount() + ' ';
  const std::string head = FileHead(path, kNpyLeadBytes + text.size());
  return head.starts_with(kNpySignature) && head.ends_with(text);
}

}  // namespace

NpyWriter::NpyWriter(const std::string& path, Shape row)
    : output_(path, {"earlier array of features", IsFromNpyWriter}, ""),
      target_(std::filesystem::weakly_canonical(output_.path())),
      draft_path_(std::filesystem::path(target_).replace_filename(
          fmt::format(".doppio-{:08x}.tmp", std::random_device()()))),
      row_(std::move(row)) {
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
  // EINVAL means that syncing is unsupported.
  Require(fsync(fileno(file_)) == 0 || errno == EINVAL);
  Require(std::fclose(std::exchange(file_, nullptr)) == 0);
}

void NpyWriter::Finish() {
  output_.Recheck();
  Require(std::rename(draft_path_.c_str(), target_.c_str()) == 0);
}

void NpyWriter::Require(bool succeeded) const {
  if (succeeded) return;
  throw Error("",
              fmt::format("cannot write \"{}\": {}", output_.path(),
                          std::generic_category().message(errno)),
              "free some space, or write to another disk");
}

}  // namespace doppio
