#pragma once

#include <optional>
#include <string>
#include <vector>

#include "export/preprocessing.h"
#include "format/io/input_file.h"

// Comment lines by which an exported prototxt tells `caffe predict` what a deploy net cannot say.
namespace doppio {

// How the images of one input are prepared, in the terms of the data layer that the net had.
struct ImageNote {
  // `source` is the data layer that `steps` were read from. Unless `with_arithmetic`, the note
  // leaves out the mean, the scale and the deviation.
  static ImageNote Of(const caffe::LayerParameter& source, const Preprocessing& steps,
                      bool with_arithmetic);
  // `rgb` overrides `colors`. Throws Error.
  Preprocessing Steps(std::optional<bool> rgb) const;

  std::string colors;  // "grey", "bgr" or "rgb", or "colour" if the order is not known.
  // It has one top, the stored size in image_data_param, and a transform_param.
  caffe::LayerParameter layer;
  std::string where;  // "FILE:LINE", if it was read from a file.
};

struct ExportNotes {
  // Any net file will do; most have no notes. A relative mean_file is taken to lie beside the
  // file. Throws Error.
  static ExportNotes Of(const InputFile& file);
  std::string ToComments() const;

  std::vector<ImageNote> images;
  std::string output;  // The main output, if the net's layers do not tell it.
};

}  // namespace doppio
