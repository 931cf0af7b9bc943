#pragma once

#include <memory>

#include "comm/communicator.h"
#include "comm/mailbox.h"
#include "world/world.h"

namespace doppio {

// This rank's connection to the others. Destroying it waits for nobody and moves no data, so it
// is safe with transfers left over.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual Communicator& communicator() = 0;
  virtual Mailbox& mailbox() = 0;
  // Disconnects in good order. It waits without limit, so call it only if all ranks will.
  virtual void Close() = 0;
};

// Starts MPI, which a process can do once. Throws Error if MPI's world is not `world`.
std::unique_ptr<Transport> ConnectOverMpi(const World& world, bool oversubscribed);

}  // namespace doppio
