#pragma once

#include <string>
#include <vector>

#include "caffe.pb.h"
#include "format/io/input_file.h"
#include "format/prototxt/text_origin.h"

namespace doppio {

// A net in the current syntax, with the place of each layer in its file.
struct NetDefinition {
  caffe::NetParameter net;
  TextOrigin origin;
  std::vector<TextOrigin> layer_origins;  // One for each of net.layer().
  // Warnings about settings that have no effect, each with its place.
  std::vector<std::string> notices;
};

// Reads a net prototxt and upgrades it to the current syntax. `where` is the setting that gave the
// path, for when the file cannot be opened. Throws Error.
NetDefinition ReadNet(const std::string& path, const std::string& where = "");
// Parses and upgrades a net prototxt that has already been read. Throws Error.
NetDefinition NetOfFile(const InputFile& file);
// Returns the definition of a net written inside a solver. Only its old `layers` are upgraded, and
// its hints appear in the solver's notices. Throws Error.
NetDefinition InlineNet(const caffe::NetParameter& net, const TextOrigin& origin);

// Returns the net with only the layers whose include and exclude rules admit `state`, which becomes
// the result's net.state(). Each gets the state's phase unless it has a `phase` of its own. The
// forks' settings that span layers are handed to the layers that they act on. Throws Error.
NetDefinition SelectLayers(const NetDefinition& definition, const caffe::NetState& state);

}  // namespace doppio
