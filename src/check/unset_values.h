#pragma once

#include <string>
#include <vector>

#include "runtime/net.h"

// These checks refuse a net whose results depend on values that nothing loads, trains or feeds.
// `blobs` names the results; if it is empty, they are all outputs of the net. All throw Error.
namespace doppio {

// Whether the results depend on the graph's input of that name.
bool NeedsInput(Net& net, const std::vector<std::string>& blobs, const std::string& input);

// Refuses Input and MemoryData layers that the results need. Use it in a command, where nothing
// fills them.
void RequireFedInputs(Net& net, const std::vector<std::string>& blobs = {});

// Calls InitializeParameters for a net that will not be trained. Each layer that the results need
// must find its weights in the files, unless the net's file fixes them, and each BatchNorm must
// find its statistics. All ranks call it.
void LoadTrainedWeights(Job& job, Net& net, const std::vector<std::string>& weight_files,
                        const std::vector<std::string>& blobs);

// Refuses the layers that only a test net has, and the frozen layers that are still zero. `nets`
// starts with the train net. `initialized` says that the parameters are on the device, with
// whatever files gave them.
void RequireStartingValues(const Job& job, const std::vector<Net*>& nets, bool initialized);

// Calls InitializeParameters for a solver, and returns the files' checksums. If the solver
// `resumes`, the snapshot's one file must hold all of the first `trained` parameters. Otherwise the
// files, if any, must hold each frozen layer that has a random filler.
std::vector<uint32_t> LoadStartingWeights(Job& job, Net& train, int trained,
                                          const std::vector<std::string>& files, bool resumes);

}  // namespace doppio
