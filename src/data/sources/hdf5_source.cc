#include "data/sources/hdf5_source.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <filesystem>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

#include "base/problems.h"
#include "caffe.pb.h"
#include "data/sources/text_lines.h"
#include "format/io/hdf5_table.h"
#include "format/io/input_path.h"
#include "format/io/output_guard.h"

namespace doppio {
namespace {

// A shuffled batch visits many files; a process may usually hold 1024 open.
constexpr int64_t kMostOpenFiles = 64;
// The chunk cache's size for all open files of a layer together. It spares inflating a compressed
// chunk for each of its rows.
constexpr int64_t kChunkCacheBytes = int64_t{128} << 20;
constexpr int64_t kMaxRecords = int64_t{1} << 60;
// Files with so few values in all stay in memory. Each call of HDF5 takes longer than a step of the
// tiny nets that train on them.
constexpr int64_t kMostHeldValues = 1 << 20;

struct ListedTable {
  std::string path;
  int line = 0;
  int64_t first_record = 0;
  int64_t rows = 0;
  std::unique_ptr<Hdf5Table> open;
  // All rows of each field, in a small source. They stay empty if a part of the file is damaged.
  std::optional<std::vector<std::vector<float>>> held;
};

bool Exists(std::string_view path) {
  std::error_code ignored;
  return std::filesystem::exists(FindInput(std::string(path)), ignored);
}

std::vector<ListedTable> ReadTableList(const std::string& path) {
  if (Hdf5Table::IsHdf5File(FindInput(path))) {
    throw Error(path, "this is an HDF5 file, but source names a list of them",
                "write its path into a text file, and make that the source");
  }
  std::vector<ListedTable> tables;
  TextLines lines(path);
  while (std::optional<std::string_view> text = lines.Next()) {
    // Caffe takes each word for a file, and cannot read a name that has blanks.
    std::string_view words = *text;
    if (Exists(*text) || !Exists(TextLines::TakeWord(words))) {
      tables.push_back({std::string(*text), lines.line()});
      continue;
    }
    while (!text->empty())
      tables.push_back({std::string(TextLines::TakeWord(*text)), lines.line()});
  }
  return tables;
}

std::vector<std::string> PathsOf(const std::vector<ListedTable>& tables) {
  std::vector<std::string> paths(tables.size());
  std::ranges::transform(tables, paths.begin(), &ListedTable::path);
  return paths;
}

// The records are the rows of all files, in the list's order.
class Hdf5Source : public RecordSource {
 public:
  explicit Hdf5Source(const SourceOptions& options)
      : options_(options),
        names_(options.settings.top().begin(), options.settings.top().end()),
        tables_(ReadTableList(options.path)),
        in_use_(PathsOf(tables_)),
        most_open_(options.shuffle ? std::min(kMostOpenFiles, std::ssize(tables_)) : 1) {
    Problems problems;
    for (ListedTable& table : tables_) {
      if (!problems.full()) problems.Try([&] { Measure(table); });
    }
    problems.ThrowIfAny();
    if (traits_.records == 0) {
      throw Error(options.path,
                  tables_.empty() ? "the list names no file" : "its files have no rows",
                  "list HDF5 files that hold data, one on each line");
    }
    int64_t row_values = 0;
    for (const Field& field : traits_.fields) row_values += field.shape.Count();
    traits_.is_in_memory = traits_.records <= kMostHeldValues / row_values;
    sampler_ = options.SamplerFor(traits_.records);
  }

  int64_t RecordAt(int64_t position) const override { return sampler_->RecordAt(position); }

  Work Read(std::span<const Sample> samples, Batch batch) override {
    // Samples are read in the order of the files, so that a batch visits each of them, and each
    // chunk, once.
    sorted_.assign(samples.begin(), samples.end());
    if (options_.shuffle) std::ranges::sort(sorted_, {}, &Sample::record);
    for (size_t begin = 0, end = 0; begin < sorted_.size(); begin = end) {
      const Sample& first = sorted_[begin];
      ListedTable& table = TableOf(first.record);
      const auto follows = [&](const Sample& sample, int64_t distance) {
        return sample.record == first.record + distance && sample.row == first.row + distance &&
               sample.record < table.first_record + table.rows;
      };
      while (end < sorted_.size() && follows(sorted_[end], end - begin)) ++end;
      for (int field = 0; field < std::ssize(names_); ++field) {
        ReadRows(table, field, first.record, end - begin,
                 RowOf<float>(batch, field, first, traits_.fields[field].shape.Count()));
      }
    }
    return nullptr;
  }

  void ReadLabels(int64_t record, int field, std::span<float> values) override {
    ReadRows(TableOf(record), field, record, 1, values.data());
  }

  std::string ReadStored(int64_t record) override {
    std::vector<float> row(traits_.fields[0].shape.Count());
    ReadRows(TableOf(record), 0, record, 1, row.data());
    return {reinterpret_cast<const char*>(row.data()), row.size() * sizeof(float)};
  }

 private:
  Error AtLine(const ListedTable& table, std::string_view cause, std::string_view fix) const {
    return {fmt::format("{}:{}", options_.path, table.line), cause, fix};
  }

  std::unique_ptr<Hdf5Table> Open(const ListedTable& table) {
    std::unique_ptr<Hdf5Table> file;
    try {
      file =
          std::make_unique<Hdf5Table>(FindInput(table.path), names_, kChunkCacheBytes / most_open_);
    } catch (const Error& error) {
      throw AtLine(table, error.cause(), error.fix());
    }
    if (traits_.fields.empty()) {
      for (const Shape& shape : file->row_shapes()) traits_.fields.push_back({shape});
    }
    for (size_t i = 0; i < names_.size(); ++i) {
      const Shape& shape = file->row_shapes()[i];
      const Shape& first = traits_.fields[i].shape;
      if (shape == first || (shape.Count() == 1 && first.Count() == 1)) continue;
      throw AtLine(table,
                   fmt::format(R"(a row of dataset "{}" is {} in "{}", but {} in the first file)",
                               names_[i], shape.ToString(), table.path, first.ToString()),
                   "give the dataset one shape in all files, apart from its first axis");
    }
    return file;
  }

  void Measure(ListedTable& table) {
    table.first_record = traits_.records;
    table.rows = Open(table)->rows();
    if (table.rows > kMaxRecords - traits_.records) {
      throw AtLine(table, fmt::format("\"{}\" claims {} rows", table.path, table.rows),
                   "write the file again");
    }
    traits_.records += table.rows;
  }

  ListedTable& TableOf(int64_t record) {
    return *(std::ranges::upper_bound(tables_, record, {}, &ListedTable::first_record) - 1);
  }

  void KeepOpen(ListedTable& table) {
    if (table.open) return;
    if (std::ssize(opened_) == most_open_) {
      opened_.front()->open.reset();
      opened_.pop_front();
    }
    table.open = Open(table);
    opened_.push_back(&table);
  }

  // Returns nothing after an error, which then is left to the read of the very rows that it spoils.
  std::vector<std::vector<float>> ReadAllRows(const ListedTable& table) {
    std::vector<std::vector<float>> fields;
    try {
      const std::unique_ptr<Hdf5Table> file = Open(table);
      for (int field = 0; field < std::ssize(names_); ++field) {
        fields.emplace_back(table.rows * traits_.fields[field].shape.Count());
        file->Read(field, 0, table.rows, fields.back().data());
      }
    } catch (const Error&) {
      fields.clear();
    }
    return fields;
  }

  void ReadRows(ListedTable& table, int field, int64_t record, int64_t count, float* values) {
    if (traits_.is_in_memory && !table.held) table.held = ReadAllRows(table);
    if (table.held && !table.held->empty()) {
      const int64_t width = traits_.fields[field].shape.Count();
      std::copy_n((*table.held)[field].data() + (record - table.first_record) * width,
                  count * width, values);
      return;
    }
    try {
      KeepOpen(table);
      table.open->Read(field, record - table.first_record, count, values);
    } catch (const Error& error) {
      throw options_.Fault(AtLine(table, error.cause(), error.fix()));
    }
  }

  const SourceOptions options_;
  const std::vector<std::string> names_;
  std::vector<ListedTable> tables_;
  const InputsInUse in_use_;  // An HDF5Output layer may have written the listed files.
  const int64_t most_open_;
  std::deque<ListedTable*> opened_;  // The oldest first.
  std::optional<Sampler> sampler_;
  std::vector<Sample> sorted_;
};

}  // namespace

std::unique_ptr<RecordSource> OpenHdf5Source(const SourceOptions& options) {
  return std::make_unique<Hdf5Source>(options);
}

}  // namespace doppio
