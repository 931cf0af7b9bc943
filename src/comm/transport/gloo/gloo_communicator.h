#pragma once

#include <map>
#include <memory>

#include "comm/transport/communicator.h"
#include "comm/transport/socket.h"

namespace doppio {

// Has Gloo carry data over `links`, the connections to this rank's peers. For AllReduce, these
// include the ranks before and after it. Throws Error.
std::unique_ptr<Communicator> ConnectOverGloo(int rank, int size, std::map<int, Socket> links);

}  // namespace doppio
