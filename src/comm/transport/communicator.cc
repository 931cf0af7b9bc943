#include "comm/transport/communicator.h"

#include <fmt/core.h>

namespace doppio {

NetworkFault::NetworkFault(std::string_view cause)
    : Error("", fmt::format("communication between ranks failed: {}", cause),
            "check that all hosts are up and reach each other, as `caffe doctor` does, and start "
            "the job again") {}

}  // namespace doppio
