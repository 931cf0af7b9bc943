#pragma once

#include <string>

#include "caffe.pb.h"

namespace doppio {

// Returns a layer as people write it: its name, type and blobs on one line, and each block of
// settings on another.
std::string CompactText(const caffe::LayerParameter& layer);

// Returns `text`, which may hold any bytes, as a string of a prototxt, with its quotes.
std::string QuotedText(const std::string& text);

}  // namespace doppio
