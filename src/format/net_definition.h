#pragma once

#include <string>
#include <vector>

#include "caffe.pb.h"
#include "format/text_origin.h"

namespace doppio {

// A net in the current syntax, with the place of each layer in its file.
struct NetDefinition {
  caffe::NetParameter net;
  TextOrigin origin;
  std::vector<TextOrigin> layer_origins;  // One for each of net.layer().
};

// Reads a net prototxt and upgrades it to the current syntax. `where` is the setting that gave the
// path, for when the file cannot be opened. Throws Error.
NetDefinition ReadNet(const std::string& path, const std::string& where = "");
// The same for text in memory; `name` stands for the file in messages.
NetDefinition ParseNet(const std::string& text, const std::string& name);
// A net written inside a solver. As in Caffe, it is not upgraded. Throws Error.
NetDefinition InlineNet(const caffe::NetParameter& net, const TextOrigin& origin);

// The layers whose include and exclude rules admit `state`, which becomes the result's
// net.state(). Each gets the state's phase unless it has a `phase` of its own. Throws Error.
NetDefinition SelectLayers(const NetDefinition& definition, const caffe::NetState& state);

}  // namespace doppio
