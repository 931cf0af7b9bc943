#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "layers/build_net.h"
#include "plan/compile.h"
#include "plan/update_plan.h"
#include "support/devices.h"

namespace doppio::test {

using Floats = std::vector<float>;
// Blobs go by their names, and parameters by "LAYER:POSITION" of their first layer.
using Tensors = std::map<std::string, Floats>;

struct NetOptions {
  bool training = true;  // The phase.
  bool backward = true;
  bool adds_shards = false;
  int64_t bucket_bytes = kDefaultBucketBytes;
  Shape record = {3, 6, 7};  // Of any Data layer's store, which need not exist.
  std::map<std::string, Shape> input_shapes;
  std::vector<std::string> keep;
  DataType record_type = DataType::kByte;
};

// For BuildOptions::open_source: each source has such records, and one label for each further top.
std::function<RecordLayout(const DataSource&)> StandInSources(const Shape& record,
                                                              DataType type = DataType::kByte);

// Messages call the text "net.prototxt". Both throw Error.
BuiltNet BuildText(const std::string& text, ParameterTable& parameters,
                   const NetOptions& options = {});
Plan CompileText(const std::string& text, const DeviceConfig& config = TunedCpu(),
                 const NetOptions& options = {});

// Uniform in [-1, 1).
Floats RandomFloats(int64_t count, RandomStream random);

struct RunResult {
  float loss = 0;
  Tensors outputs;
  Tensors gradients;  // Of the parameters, and under force_backward of the inputs.
};

// A net on a device of its own.
class TestNet {
 public:
  // It starts as after Randomize(1). Throws Error.
  TestNet(const std::string& text, const DeviceConfig& config, const NetOptions& options = {});
  TestNet(const TestNet&) = delete;
  TestNet& operator=(const TestNet&) = delete;

  // Draws all inputs and parameters, whatever their fillers, so that values stay near 1 from layer
  // to layer. Labels, and any input named "label", are 0, 1 or 2.
  void Randomize(uint64_t seed);
  // An input or a parameter. A Data layer's bytes go by its name, as floats.
  Floats Get(const std::string& name) const;
  void Set(const std::string& name, const Floats& values);

  // Fills the arena and the gradients with NaN first, so that a read of stale memory shows.
  RunResult Run(const StepState& state = {});
  // Commits the gradient buffer, and returns its norm.
  float Update(const UpdateRule& rule, const StepState& state);

  // The only two functions that touch the device's buffers.
  Floats Read(Space space, Range range) const;
  void Write(Space space, Range range, std::span<const float> values);

  Range RangeOf(const std::string& parameter) const { return ranges_.at(parameter); }
  // All of a flat buffer.
  Range whole() const { return {0, parameters_.floats()}; }
  const Plan& plan() const { return plan_; }
  Shape ShapeOf(const std::string& output) const;

 private:
  void Poison();

  std::unique_ptr<Device> device_;
  ParameterTable parameters_;
  BuiltNet net_;
  Plan plan_;
  Plan poison_plan_;
  std::unique_ptr<Program> program_;
  std::unique_ptr<Program> poison_;
  std::map<std::string, Range> ranges_;
  Tensors inputs_;
};

}  // namespace doppio::test
