#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "data/stores/datum.h"

namespace doppio {

class RecordSource;
struct DataSource;

// The values that a sample of records has in one label input: any top of a data layer but its
// first.
struct LabelSample {
  std::string input;   // The name of the Graph::Input, whose kind is kLabels.
  std::string source;  // The path of the store or list, for messages.
  // The two least and the two greatest values, distinct, rising and never empty. There are two of
  // each so that the range is still known when one of them is an ignore_label.
  std::vector<float> extremes;
  // The error to throw if the net uses this input. It is set if the records have no labels, and so
  // read as 0.
  std::optional<Error> if_used;

  float least() const { return extremes.front(); }
  float greatest() const { return extremes.back(); }
};

// A data layer's colour images, whose order of channels is known.
struct ColorSource {
  LayerOrigin layer;
  std::string top;
  std::string source;
  ChannelOrder order;
};

// What a few hundred records from each end of a net's sources tell. Its cost does not grow with
// their size, so a label that it has not seen may still be out of range.
//
// Call `net.stores().Survey()` after making the Net and before its first step. Print the warnings,
// and compare each loss that reads one of these inputs with its extremes. It does not communicate,
// so one rank may do it alone; with "%#" in a source it sees that rank's store.
struct DataSurvey {
  // Each is "FILE:LINE: layer "NAME": ...", for training data that is sorted by label and is not
  // shuffled.
  std::vector<std::string> warnings;
  std::vector<LabelSample> labels;
  std::vector<ColorSource> colors;

  // Throws Error if a top that both nets have starts with red in one and with blue in the other.
  void ExpectSameChannelOrder(const DataSurvey& other) const;

  // Surveys one source, for StoreFeed. Throws Error.
  void Add(const DataSource& layer, RecordSource& source);
};

}  // namespace doppio
