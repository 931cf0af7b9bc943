#pragma once

#include <memory>

#include "train/commands.h"
#include "train/net.h"

namespace doppio {

// Makes the job's one net from a net file, and gives it its weights. Throws Error.
std::unique_ptr<Net> LoadModel(Job& job, const ModelRequest& request);

}  // namespace doppio
