#pragma once

#include "device/cpu/simd/kernels.h"
#include "device/cpu/simd/vec.h"

// How products work off a Lookahead.
namespace doppio::simd::DOPPIO_ISA {

inline constexpr int64_t kLineBytes = 64;

// What a tile fetches: an address for each step in depth.
struct Fetch {
  const char* next;
  int64_t step;
};

// Takes so many bytes off the last range.
DOPPIO_INLINE void UseUp(Lookahead& ahead, int64_t bytes) {
  Lookahead::Range& range = ahead.ranges[ahead.count - 1];
  range.next += bytes;
  range.bytes -= bytes;
  if (range.bytes > 0) return;
  if (range.more_rows-- > 0) {
    range.next += range.gap_bytes;
    range.bytes = range.row_bytes;
  } else {
    --ahead.count;
  }
}

DOPPIO_INLINE void FetchAtOnce(Lookahead* ahead, int64_t bytes) {
  while (ahead != nullptr && ahead->count > 0 && bytes > 0) {
    const Lookahead::Range& range = ahead->ranges[ahead->count - 1];
    const int64_t part = Min(bytes, range.bytes);
    for (int64_t at = 0; at < part; at += kLineBytes) __builtin_prefetch(range.next + at, 0, 2);
    UseUp(*ahead, part);
    bytes -= part;
  }
}

// A prefetch with each step leaves the core's miss buffers room; a burst of them would stall it.
DOPPIO_INLINE Fetch NextFetch(Lookahead* ahead, int64_t depth) {
  if (ahead == nullptr || ahead->count == 0) return {"", 0};
  const Lookahead::Range& range = ahead->ranges[ahead->count - 1];
  const Fetch fetch{range.next, Min(ahead->pace, kLineBytes)};
  const int64_t bytes = Min(ahead->pace * depth, range.bytes);
  for (int64_t at = fetch.step * depth; at < bytes; at += kLineBytes) {
    __builtin_prefetch(range.next + at, 0, 2);
  }
  UseUp(*ahead, bytes);
  return fetch;
}

}  // namespace doppio::simd::DOPPIO_ISA
