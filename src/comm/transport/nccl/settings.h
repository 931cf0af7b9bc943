#pragma once

namespace doppio {

// Sets one of NCCL's variables, unless the environment or one of NCCL's configuration files does.
// NCCL reads each only once, so call it before NCCL.
void SetNcclDefault(const char* name, const char* value);

}  // namespace doppio
