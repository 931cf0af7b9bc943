#pragma once

#include "device/cpu/kernel.h"

namespace doppio::plain {

// The kernel that calls body(operands, i) for each i below `count`.
template <typename Body>
Kernel ForEachIndex(const KernelRequest& request, int64_t count, int64_t grain, Body body) {
  return {[=, threads = request.threads()](const Operands& m) {
    ParallelFor(threads, count, grain, [&](Share share) {
      for (int64_t i = share.begin; i < share.end; ++i) body(m, i);
    });
  }};
}

// The kernel y[i] = value_at(operands, i).
template <typename ValueAt>
Kernel Map(const KernelRequest& request, const ValueAt& value_at) {
  return ForEachIndex(request, request.out().count(), kElementGrain,
                      [value_at](const Operands& m, int64_t i) { m.out()[i] = value_at(m, i); });
}

}  // namespace doppio::plain
