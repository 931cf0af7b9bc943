#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "comm/communicator.h"
#include "comm/reduce_options.h"
#include "comm/team.h"

namespace doppio {

// An algorithm that adds gradients over a Communicator.
class Reducer {
 public:
  virtual ~Reducer() = default;

  // Replaces each bucket with its sum over all ranks: the same bits on all, and in every run.
  virtual void Sum(std::span<const std::span<float>> buckets) = 0;
};

// What `method` comes to in `world`: "root", "allreduce" or "slices".
std::string_view ReducerName(ReduceMethod method, const World& world);

// `communicator` must outlive the result.
std::unique_ptr<Reducer> MakeReducer(ReduceMethod method, const World& world,
                                     Communicator& communicator);

}  // namespace doppio
