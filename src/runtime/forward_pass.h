#pragma once

#include <map>
#include <memory>
#include <string>

#include "format/io/stored_blob.h"
#include "runtime/net.h"

namespace doppio {

// Runs a forward Plan of a net for the blobs that it yields, one batch on each rank at a time.
class ForwardPass {
 public:
  // Requires: the job has all its nets. Throws Error.
  ForwardPass(Job& job, Net& net, const CompiledNet& compiled);
  ForwardPass(const ForwardPass&) = delete;
  ForwardPass& operator=(const ForwardPass&) = delete;

  // The named results of this rank's batch. It is a whole step: the data moves on, and running sums
  // take the batches in. Throws Error.
  std::map<std::string, StoredBlob> Run();

 private:
  Job& job_;
  Net& net_;
  const CompiledNet& compiled_;
  Plan update_plan_;
  std::unique_ptr<Program> update_;
};

}  // namespace doppio
