#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "format/io/atomic_file.h"
#include "format/io/output_guard.h"
#include "format/weights/weights_writer.h"

// NAME.prototxt with NAME.caffemodel beside it, as a command writes them. The prototxt starts with
// the command's mark, and ends with checksums that tell whether either file has changed since.
namespace doppio {

std::string WeightsPathFor(const std::string& prototxt);

// Whether the prototxt starts with `mark`.
bool HasMark(const std::string& prototxt, std::string_view mark);
// Weights carry no mark, so they are recognised by the prototxt beside them.
bool LiesBesideMark(const std::string& weights, std::string_view mark);

// Both methods throw Error.
class NetFiles {
 public:
  // Drafts the weights. `prototxt` must outlive the object.
  NetFiles(const OutputFile& prototxt, const WeightsToWrite& weights);

  // Writes the prototxt, which is `text` after the mark's line, and gives the weights their name.
  // An earlier pair that has been edited or trained further is the user's work, and is moved aside.
  void Publish(std::string_view mark, std::string_view text);

 private:
  const OutputFile& prototxt_;
  DraftFile weights_;
  uint32_t checksum_;
};

}  // namespace doppio
