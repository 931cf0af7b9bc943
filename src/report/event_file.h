#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string_view>
#include <vector>

#include "report/metrics.h"

namespace doppio {

// A new file of TensorBoard's scalars. It throws Error if it cannot write.
class EventFile {
 public:
  static constexpr std::string_view kPrefix = "events.out.tfevents.";
  static constexpr std::string_view kSuffix = ".doppio";

  // TensorBoard will drop what the folder's earlier files have from `first_iteration` on.
  EventFile(const std::filesystem::path& folder, int64_t first_iteration);

  void Add(int64_t iteration, const std::vector<Reading>& readings);

 private:
  void Append(const std::string& record);

  std::filesystem::path path_;
  std::ofstream stream_;
};

}  // namespace doppio
