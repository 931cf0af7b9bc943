#include "layers/index_table.h"

namespace doppio {

ValueId IndexTable(LayerBuilder& b, int64_t count, int64_t entries,
                   const std::function<int64_t(int64_t)>& index_at) {
  constexpr int64_t kMostEntries = 1 << 24;  // Floats hold every whole number up to this.
  constexpr int64_t kMostIndices = 1 << 26;
  if (entries > kMostEntries || count > kMostIndices) {
    throw b.ErrorAt("name",
                    fmt::format("it would take {} entries from among {}, and the limits are {} "
                                "from among {}",
                                count, entries, kMostIndices, kMostEntries),
                    "make the layer or its bottom smaller");
  }
  std::vector<float> indices(count);
  for (int64_t i = 0; i < count; ++i) indices[i] = static_cast<float>(index_at(i));
  return b.Constant({count}, indices);
}

}  // namespace doppio
