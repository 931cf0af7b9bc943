#include "format/onnx/onnx_import.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <ranges>
#include <set>
#include <span>

#include "base/text.h"
#include "base/utf8.h"
#include "format/onnx/operators.h"

namespace doppio::importer {
namespace {

struct ModelInput {
  std::string name;
  Shape shape;  // Axis 0 is 0 if the model leaves the batch size open.
};

Shape ShapeOfInput(const OnnxFile& file, const onnx::ValueInfo& input,
                   const ImportOptions& options) {
  const onnx::ValueInfo::TensorType& type = input.type().tensor_type();
  const std::string name = PlainName(input.name());
  if (!type.has_elem_type() || !IsRealType(type.elem_type())) {
    throw Error(file.path(), fmt::format("input \"{}\" does not take real numbers", name),
                "export the model with inputs of float32");
  }
  Ints dims;
  for (const auto& dim : type.shape().dim()) dims.push_back(std::max<int64_t>(dim.dim_value(), 0));
  if (const auto given = options.input_shapes.find(name); given != options.input_shapes.end()) {
    const int64_t batch = dims.empty() ? 0 : dims[0];
    dims = given->second.dims();
    if (!dims.empty()) dims[0] = batch;
  }
  if (dims.size() == 4) std::replace(dims.begin() + 2, dims.end(), int64_t{0}, options.free_side);
  if (dims.empty() || std::count(dims.begin() + 1, dims.end(), 0) > 0) {
    throw Error(file.path(), fmt::format("the model leaves the size of input \"{}\" open", name),
                fmt::format("give it to caffe import, as in --input_shape={}:1,3,224,224", name));
  }
  if (IsValidShape(Shape(dims))) return Shape(dims);
  throw file.Damaged(fmt::format("input \"{}\" is {}", name, Printable(Shape(dims).ToString())));
}

std::vector<ModelInput> InputsOf(const OnnxFile& file, const ImportOptions& options) {
  std::set<std::string> seen;  // Old files list their weights among the inputs.
  for (const onnx::Tensor& tensor : file.graph().initializer()) seen.insert(tensor.name());
  std::vector<ModelInput> inputs;
  std::vector<std::string> names;
  for (const onnx::ValueInfo& input : file.graph().input()) {
    if (!seen.insert(input.name()).second) continue;
    inputs.push_back({input.name(), ShapeOfInput(file, input, options)});
    names.push_back(PlainName(input.name()));
    if (inputs.back().shape[0] == inputs[0].shape[0]) continue;
    throw Error(
        file.path(),
        fmt::format(R"(inputs "{}" and "{}" differ in their first axis)", names[0], names.back()),
        "export the model with the batch as the first axis of every input");
  }
  if (inputs.empty() || file.graph().output().empty())
    throw file.Damaged("it has no input or no output");
  for (const auto& [name, shape] : options.input_shapes) {
    if (std::ranges::count(names, name) > 0) continue;
    throw Error("--input_shape", fmt::format("the model has no input \"{}\"", name),
                fmt::format("name one of these: {}", SomeOf(names)));
  }
  return inputs;
}

// Returns the nodes that the outputs depend on, in their order.
std::vector<const onnx::Node*> NeededNodes(const onnx::Graph& graph) {
  std::set<std::string> needed;
  for (const onnx::ValueInfo& output : graph.output()) needed.insert(output.name());
  std::vector<const onnx::Node*> nodes;
  for (int index = graph.node_size() - 1; index >= 0; --index) {
    const onnx::Node& node = graph.node(index);
    const auto is_needed = [&](const std::string& name) {
      return !name.empty() && needed.contains(name);
    };
    if (std::ranges::none_of(node.output(), is_needed)) continue;
    nodes.push_back(&node);
    needed.insert(node.input().begin(), node.input().end());
  }
  std::ranges::reverse(nodes);
  return nodes;
}

// Returns what cannot be imported about the node, in a few words, or "".
std::string ObstacleOf(const onnx::Node& node, bool takes_data) {
  const Operator* how = FindOperator(node);
  const std::string name = Printable(node.op_type());
  if (how == nullptr) return node.domain().empty() ? name : Printable(node.domain()) + "." + name;
  if ((takes_data ? how->on_blobs : how->on_constants) == nullptr) {
    return name + (takes_data ? " of the data" : " of constants");
  }
  const std::vector<std::string> known = Split(how->attributes, ' ');
  for (const onnx::Attribute& attribute : node.attribute()) {
    if (std::ranges::count(known, attribute.name()) > 0) continue;
    return fmt::format("{} with {}", name, Printable(attribute.name()));
  }
  return "";
}

void RequireKnownOperators(const OnnxFile& file, const std::vector<const onnx::Node*>& nodes,
                           const std::vector<ModelInput>& inputs) {
  std::set<std::string> data;
  for (const ModelInput& input : inputs) data.insert(input.name);
  std::map<std::string, int> obstacles;
  for (const onnx::Node* node : nodes) {
    const auto is_data = [&](const std::string& name) {
      return !name.empty() && data.contains(name);
    };
    const bool takes_data = std::ranges::any_of(node->input(), is_data);
    if (const std::string obstacle = ObstacleOf(*node, takes_data); !obstacle.empty())
      ++obstacles[obstacle];
    const bool gives_data =
        node->op_type() == "CastLike"
            ? node->input_size() > 0 && is_data(node->input(0))
            : takes_data && node->op_type() != "Shape" && node->op_type() != "Size";
    if (gives_data) data.insert(node->output().begin(), node->output().end());
  }
  if (obstacles.empty()) return;
  constexpr size_t kMostListed = 200;
  std::vector<std::string> listed;
  for (const auto& [obstacle, count] : obstacles) {
    if (listed.size() < kMostListed)
      listed.push_back(fmt::format("{} ({})", obstacle, Counted(count, "node")));
  }
  throw Error(file.path(),
              fmt::format("these operators cannot be imported: {}", fmt::join(listed, ", ")),
              "export the model without them; docs/reference/importing.md lists those that can");
}

void TranslateNode(Translator& t, const onnx::Node& node) {
  t.Enter(node);
  const auto is_constant = [&](const std::string& name) { return t.IsConstant(name); };
  const Operator& how = *FindOperator(node);
  const Operator::Function translate =
      std::ranges::all_of(node.input(), is_constant) ? how.on_constants : how.on_blobs;
  if (translate == nullptr) throw t.Unsupported("it takes a result that no layer gives");
  translate(t);
}

ImportedNet Translate(const OnnxFile& file, const std::vector<const onnx::Node*>& nodes,
                      const std::vector<ModelInput>& inputs, bool stock_layers, int64_t batch) {
  Translator t(file, stock_layers, batch);
  for (const ModelInput& input : inputs) t.AddInput(input.name, input.shape.With(0, batch));
  for (const onnx::Node* node : nodes) TranslateNode(t, *node);
  std::vector<std::pair<BlobId, std::string>> outputs;
  std::set<BlobId> named;
  onnx::Node end;
  for (const onnx::ValueInfo& output : file.graph().output()) {
    end.Clear();
    end.set_op_type("output");
    end.add_output(output.name());
    t.Enter(end);
    BlobId blob = t.Arrange(t.ViewOf(output.name()));
    if (t.draft().producer(blob).bottoms.empty() || !named.insert(blob).second)
      blob = t.Emit({"Split", {blob}});
    // The older exporter numbers an output that was given no name.
    const bool is_number = output.name().find_first_not_of("0123456789") == std::string::npos;
    outputs.emplace_back(blob, is_number ? "output" : output.name());
  }
  ImportedNet imported = std::move(t.draft()).Finish(outputs);
  if (std::ranges::count(imported.net.layer(), "Erf", &caffe::LayerParameter::type) > 0) {
    throw Error(file.path(), "it has an Erf that is not a part of a GELU, which cannot be imported",
                "export it with opset 20, which has Gelu");
  }
  imported.net.set_name(PlainName(std::filesystem::path(file.path()).stem()));
  return imported;
}

bool IsSameNet(const ImportedNet& a, const ImportedNet& b) {
  const auto same_blob = [](const auto& x, const auto& y) {
    return std::ranges::equal(std::as_bytes(std::span(x->data)), std::as_bytes(std::span(y->data)));
  };
  const auto same_layer = [&](const LayerWeights& x, const LayerWeights& y) {
    return std::ranges::equal(x.blobs, y.blobs, same_blob);
  };
  return a.net.SerializeAsString() == b.net.SerializeAsString() &&
         std::ranges::equal(a.weights, b.weights, same_layer);
}

}  // namespace
}  // namespace doppio::importer

namespace doppio {

ImportedNet ImportOnnx(const InputFile& file, const ImportOptions& options) {
  const importer::OnnxFile model(file);
  const std::vector<importer::ModelInput> inputs = importer::InputsOf(model, options);
  const std::vector<const onnx::Node*> nodes = importer::NeededNodes(model.graph());
  importer::RequireKnownOperators(model, nodes, inputs);
  const auto translate = [&](int64_t batch) {
    return importer::Translate(model, nodes, inputs, options.stock_layers, batch);
  };
  if (inputs[0].shape[0] > 0) return translate(inputs[0].shape[0]);
  // An open batch size is given a value. If the model reads it, the net must not depend on which.
  ImportedNet imported = translate(2);
  const auto reads_shape = [](const onnx::Node* node) {
    return node->op_type() == "Shape" || node->op_type() == "Size";
  };
  if (std::ranges::none_of(nodes, reads_shape) || importer::IsSameNet(imported, translate(3))) {
    return imported;
  }
  throw Error(file.path, "the model computes with the size of its batch, which cannot be imported",
              "export the model without that step");
}

}  // namespace doppio
