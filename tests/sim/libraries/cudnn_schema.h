#pragma once

#include <cudnn_graph.h>

#include <cstddef>
#include <cstdint>

// Which attributes each kind of descriptor has, as far as they are simulated.
namespace doppio::sim {

enum class Use { kRequired, kOptional, kReadOnly };

struct AttributeRule {
  cudnnBackendAttributeName_t name;
  cudnnBackendAttributeType_t type;
  int64_t most = 1;  // Elements.
  Use use = Use::kRequired;
};

struct Descriptor;

// Rejects an attribute that the descriptor does not have, or has with another type.
const AttributeRule& RuleFor(const Descriptor& descriptor, cudnnBackendAttributeName_t name,
                             cudnnBackendAttributeType_t type);
void RequireAttributes(const Descriptor& descriptor);
size_t ElementBytes(cudnnBackendAttributeType_t type);

}  // namespace doppio::sim
