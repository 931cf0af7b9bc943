#include "device/cpu/simd/table.h"

#include "device/cpu/simd/vec.h"

#define DOPPIO_QUOTE(name) #name
#define DOPPIO_NAME_OF(isa) DOPPIO_QUOTE(isa)

namespace doppio::simd::DOPPIO_ISA {

const Kernels kKernels = {DOPPIO_NAME_OF(DOPPIO_ISA),
                          DOPPIO_LANES,
                          sizeof(Element),
                          kGemm,
                          kPaired,
                          kPacking,
                          kDepthwise,
                          kWinograd,
                          kPool,
                          kResample,
                          kLayerNorm,
                          kLrn,
                          kChannels,
                          kElementwise,
                          kActivations,
                          kSoftmax,
                          kUpdate};

}  // namespace doppio::simd::DOPPIO_ISA
