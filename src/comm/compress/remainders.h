#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "comm/compress/compressor.h"

// Moves the hosts' compressor states into a snapshot and back. A snapshot keeps each host's
// remainder apart while they are small enough, which makes a resumed run exact. Beyond that, and
// when fewer hosts resume, remainders are added up. That changes only the rounding, since a
// compressor acts on their sum.
namespace doppio {

// How many remainders of that many floats a snapshot keeps apart.
int RemaindersKept(int hosts, int64_t floats);

// Returns, on host 0, the state of all hosts. `add_on_first` sums values over the hosts.
CompressorState GatherRemainders(const CompressorState& own, int host, int kept,
                                 const std::function<void(std::span<float>)>& add_on_first);

// Returns one host's part of what GatherRemainders gave.
CompressorState ShareOfRemainders(const CompressorState& all, int host, int hosts);

}  // namespace doppio
