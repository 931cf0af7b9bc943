#include "export/onnx_builder.h"

#include <fmt/core.h>

#include <bit>

#include "base/utf8.h"
#include "onnx_model.pb.h"

namespace doppio {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX's raw data is");

void Declare(onnx::ValueInfo& value, const std::string& name,
             const std::vector<OnnxBuilder::Dimension>& shape) {
  value.set_name(name);
  onnx::ValueInfo::TensorType& type = *value.mutable_type()->mutable_tensor_type();
  type.set_elem_type(onnx::FLOAT32);
  onnx::ValueInfo::Shape& dims = *type.mutable_shape();
  for (const OnnxBuilder::Dimension& dimension : shape) {
    if (const auto* extent = std::get_if<int64_t>(&dimension)) {
      dims.add_dim()->set_dim_value(*extent);
    } else {
      dims.add_dim()->set_dim_param(std::get<std::string>(dimension));
    }
  }
}

std::string AddTensor(onnx::Graph& graph, const std::string& name, onnx::ElementType type,
                      const Shape& shape, std::span<const std::byte> bytes) {
  onnx::Tensor& tensor = *graph.add_initializer();
  tensor.set_name(name);
  tensor.set_data_type(type);
  tensor.mutable_dims()->Add(shape.dims().begin(), shape.dims().end());
  tensor.set_raw_data(std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
  return name;
}

}  // namespace

OnnxBuilder::Name OnnxBuilder::Reserve(const std::string& wanted) {
  const Name valid = wanted.empty() ? "unnamed" : ValidText(wanted);
  Name name = valid;
  for (int number = 2; !taken_.insert(name).second; ++number)
    name = fmt::format("{}_{}", valid, number);
  return name;
}

void OnnxBuilder::AddInput(const Name& name, const std::vector<Dimension>& shape) {
  Declare(*graph_.add_input(), name, shape);
}

void OnnxBuilder::AddOutput(const Name& name, const Name& value,
                            const std::vector<Dimension>& shape) {
  Emit("Identity", {value});
  graph_.mutable_node()->rbegin()->set_output(0, name);
  Declare(*graph_.add_output(), name, shape);
}

OnnxBuilder::Name OnnxBuilder::Floats(const Shape& shape, std::span<const float> values) {
  return AddTensor(graph_, Reserve(scope_ + "/values"), onnx::FLOAT32, shape,
                   std::as_bytes(values));
}

OnnxBuilder::Name OnnxBuilder::Integers(const Ints& values) {
  return AddTensor(graph_, Reserve(scope_ + "/integers"), onnx::INT64, {std::ssize(values)},
                   std::as_bytes(std::span(values)));
}

OnnxBuilder::Name OnnxBuilder::Emit(const std::string& op, const std::vector<Name>& inputs,
                                    const Attributes& attributes) {
  return EmitMany(op, inputs, 1, attributes)[0];
}

std::vector<OnnxBuilder::Name> OnnxBuilder::EmitMany(const std::string& op,
                                                     const std::vector<Name>& inputs,
                                                     size_t outputs, const Attributes& attributes) {
  onnx::Node& node = *graph_.add_node();
  node.set_op_type(op);
  for (const Name& input : inputs) node.add_input(input);
  for (size_t i = 0; i < outputs; ++i) node.add_output(Reserve(scope_ + "/" + op));
  node.set_name(node.output(0));
  for (const auto& [name, value] : attributes) {
    onnx::Attribute& attribute = *node.add_attribute();
    attribute.set_name(name);
    if (const auto* whole = std::get_if<int64_t>(&value)) {
      attribute.set_type(onnx::Attribute::INT);
      attribute.set_i(*whole);
    } else if (const auto* real = std::get_if<float>(&value)) {
      attribute.set_type(onnx::Attribute::FLOAT);
      attribute.set_f(*real);
    } else if (const auto* text = std::get_if<std::string>(&value)) {
      attribute.set_type(onnx::Attribute::STRING);
      attribute.set_s(*text);
    } else {
      attribute.set_type(onnx::Attribute::INTS);
      for (const int64_t element : std::get<Ints>(value)) attribute.add_ints(element);
    }
  }
  return {node.output().begin(), node.output().end()};
}

}  // namespace doppio
