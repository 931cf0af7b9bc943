#pragma once

#include <string>
#include <vector>

#include "runtime/net.h"

// Refusals of the values that a result depends on and that nothing loads, trains or feeds. `blobs`
// names the results; if it is empty, they are all outputs of the net. All throw Error.
namespace doppio {

// Whether the results depend on the graph's input of that name.
bool NeedsInput(Net& net, const std::vector<std::string>& blobs, const std::string& input);

// For a command, in which nothing fills Input and MemoryData layers.
void RequireFedInputs(Net& net, const std::vector<std::string>& blobs = {});

// InitializeParameters for a net that will not be trained. Each layer that the results need must
// find its weights in the files, unless the net's file fixes them, and so must each BatchNorm find
// statistics. All ranks call it.
void LoadTrainedWeights(Job& job, Net& net, const std::vector<std::string>& weight_files,
                        const std::vector<std::string>& blobs);

// For a solver's nets, the train net first: refuses the layers that only a test net has, and the
// frozen ones that are still empty. `initialized` says that the parameters are on the device, with
// whatever files gave them.
void RequireStartingValues(const Job& job, const std::vector<Net*>& nets, bool initialized);

// InitializeParameters for a solver. If it `resumes`, the snapshot's one file must hold all of the
// first `trained` parameters. Else any files must hold each frozen layer that would be random.
std::vector<uint32_t> LoadStartingWeights(Job& job, Net& train, int trained,
                                          const std::vector<std::string>& files, bool resumes);

}  // namespace doppio
