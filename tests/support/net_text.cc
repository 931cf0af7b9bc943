#include "support/net_text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <sstream>

namespace doppio::test {
namespace {

std::string Entries(const char* field, const std::string& names) {
  std::istringstream words(names);
  std::string text;
  for (std::string word; words >> word;) text += fmt::format("{}: '{}' ", field, word);
  return text;
}

std::string First(const std::string& names) { return names.substr(0, names.find(' ')); }

}  // namespace

std::string Layer(const std::string& type, const std::string& bottoms, const std::string& tops,
                  const std::string& fields) {
  const std::string name = First(tops) + (First(tops) == First(bottoms) ? "/" + type : "");
  return fmt::format("layer {{ name: '{}' type: '{}' {}{}{} }}\n", name, type,
                     Entries("bottom", bottoms), Entries("top", tops), fields);
}

std::string Input(const std::string& top, const Shape& shape) {
  return Layer(
      "Input", "", top,
      fmt::format("input_param {{ shape {{ dim: [{}] }} }}", fmt::join(shape.dims(), ",")));
}

std::string Conv(const std::string& bottoms, const std::string& tops, const std::string& settings,
                 const std::string& fields) {
  return Layer("Convolution", bottoms, tops, "convolution_param { " + settings + " } " + fields);
}

std::string Dense(const std::string& bottom, const std::string& top, int outputs,
                  const std::string& fields) {
  return Layer("InnerProduct", bottom, top,
               fmt::format("inner_product_param {{ num_output: {} }} {}", outputs, fields));
}

std::string Pool(const std::string& bottom, const std::string& top, const std::string& settings) {
  return Layer("Pooling", bottom, top, "pooling_param { " + settings + " }");
}

std::string Relu(const std::string& blob) { return Layer("ReLU", blob, blob); }

std::string Probe(const std::string& blob) {
  return Layer("Scale", blob, "probe_" + blob,
               "loss_weight: 1 param { lr_mult: 0 } scale_param { axis: 0 num_axes: -1 }");
}

}  // namespace doppio::test
