#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "runtime/executor.h"

namespace doppio {

// Counts, for each label, which classes got the best score.
class Confusion {
 public:
  // Goes by the net's main Accuracy layer, or else its loss. Throws Error if it has neither.
  explicit Confusion(Net& net);

  // For the PassRequest of the runs that it is to count.
  const std::vector<std::string>& watched() const { return watched_; }
  int64_t classes() const { return classes_; }

  // After a run.
  void Add(const Executor& executor);
  // A collective, after which rank 0 has the counts of all.
  void Gather(Team& team);

  // Each class's accuracy, and for a few classes the matrix.
  std::string ToTable(const std::vector<std::string>& names) const;
  // A row for each label, and a column for each class that was chosen.
  std::string ToCsv(const std::vector<std::string>& names) const;
  // Whether the file at `path` is such a matrix.
  static bool IsCsv(const std::string& path);

 private:
  std::vector<int64_t> RowOf(int64_t label) const;

  std::vector<std::string> watched_;  // The scores and the labels.
  int axis_ = 1;
  int64_t classes_ = 0;
  std::optional<int> ignored_label_;
  std::map<std::pair<int64_t, int64_t>, int64_t> counts_;  // By label and choice.
};

}  // namespace doppio
