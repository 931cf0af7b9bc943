#include "format/onnx/translator.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <cctype>
#include <utility>

#include "base/text.h"
#include "base/utf8.h"
#include "format/io/protobuf_versions.h"
#include "format/prototxt/prototxt_limits.h"

namespace doppio::importer {
namespace {

// Enough to read, convert, transpose and copy every weight of a file of 16-bit numbers.
constexpr int64_t kValuesPerByte = 3;
constexpr int64_t kFreeValues = int64_t{1} << 24;

// Returns the path of the PyTorch module that made the node, such as "layer1.0.relu", or "".
std::string ModuleOf(const onnx::Node& node) {
  for (const onnx::Property& property : node.metadata_props()) {
    if (property.key() != "pkg.torch.onnx.name_scopes") continue;
    // It reads ['', 'layer1', 'layer1.0', 'relu_2'], and ends with the operation's own name.
    const std::vector<std::string> pieces = Split(property.value(), '\'');
    return pieces.size() >= 6 ? pieces[pieces.size() - 4] : "";
  }
  // The older exporter writes /layer1/layer1.0/relu/Relu, and caffe export LAYER/Relu.
  std::vector<std::string> scopes = Split(node.name(), '/');
  if (scopes.empty() || !scopes.back().starts_with(node.op_type())) return "";
  scopes.pop_back();
  const char* separator = node.name().starts_with('/') ? "." : "/";
  std::string path;
  for (size_t i = 0; i < scopes.size(); ++i) {
    if (i + 1 < scopes.size() && scopes[i + 1].starts_with(scopes[i] + ".")) continue;
    path += (path.empty() ? "" : separator) + scopes[i];
  }
  return path;
}

// Returns the module of a name such as "layer1.0.conv1.weight", or "".
std::string OwnerOf(const std::string& name) {
  for (const std::string_view end : {".weight", ".bias", ".running_mean", ".running_var"}) {
    if (name.ends_with(end)) return name.substr(0, name.size() - end.size());
  }
  return "";
}

std::string Describe(const onnx::Node& node) {
  const std::string& name =
      node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name();
  return fmt::format("node \"{}\" ({})", Printable(name), Printable(node.op_type()));
}

}  // namespace

const onnx::Attribute* FindAttribute(const onnx::Node& node, std::string_view name) {
  for (const onnx::Attribute& attribute : node.attribute()) {
    if (attribute.name() == name) return &attribute;
  }
  return nullptr;
}

Translator::Translator(const OnnxFile& file, bool stock_layers, int64_t batch)
    : file_(file),
      stock_layers_(stock_layers),
      batch_(batch),
      budget_(kFreeValues + kValuesPerByte * file.bytes()) {
  for (const onnx::Tensor& tensor : file.graph().initializer()) {
    initializers_[tensor.name()] = &tensor;
  }
  for (const onnx::Node& node : file.graph().node()) {
    if (node.op_type() != "Constant") ++nodes_in_module_[ModuleOf(node)];
    for (int i = 0; i < node.input_size(); ++i) ++uses_at_input_[{i, node.input(i)}];
  }
}

void Translator::Enter(const onnx::Node& node) {
  node_ = &node;
  decoded_.clear();
  if (node.output().empty()) throw Invalid("it has no output");
  const std::string module = ModuleOf(node);
  std::string kind = op();
  for (char& c : kind) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  const bool has_weights = kind == "conv" || kind == "gemm" || kind == "matmul";
  if (!module.empty()) {
    const bool is_enough = has_weights || module.ends_with(kind) || nodes_in_module_[module] == 1;
    layer_name_ = is_enough ? module : module + "." + kind;
  } else if (node.name().empty()) {
    layer_name_ = node.output(0);
  } else {
    layer_name_ =
        node.name().starts_with("node_") || node.name().starts_with('/') ? kind : node.name();
  }
}

Error Translator::Invalid(std::string_view cause) const {
  return {file_.path(), fmt::format("{}: {}", Describe(*node_), cause),
          "check the input's shape; if that is right, the model is damaged, so export it again"};
}

Error Translator::Unsupported(std::string_view cause) const {
  return {file_.path(), fmt::format("{}: {}, which cannot be imported", Describe(*node_), cause),
          "export the model without that step; docs/reference/importing.md lists what is covered"};
}

int64_t Translator::Int(const char* name, int64_t fallback) const {
  const onnx::Attribute* attribute = FindAttribute(*node_, name);
  return attribute != nullptr ? attribute->i() : fallback;
}

float Translator::Float(const char* name, float fallback) const {
  const onnx::Attribute* attribute = FindAttribute(*node_, name);
  return attribute != nullptr ? attribute->f() : fallback;
}

std::string Translator::Text(const char* name, const char* fallback) const {
  const onnx::Attribute* attribute = FindAttribute(*node_, name);
  return attribute != nullptr ? attribute->s() : fallback;
}

Ints Translator::List(const char* name, const Ints& fallback, int input) {
  if (input >= 0 && Has(input)) return ConstantAt(input).Integers();
  const onnx::Attribute* attribute = FindAttribute(*node_, name);
  if (attribute == nullptr) return fallback;
  return Constant::Of({attribute->ints().begin(), attribute->ints().end()}).Integers();
}

int Translator::Axis(int64_t axis, int rank) const {
  if (axis < -rank || axis >= rank) {
    throw Invalid(fmt::format("there is no axis {} among {}", axis, rank));
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

bool Translator::Has(int input) const {
  return input < node_->input_size() && !node_->input(input).empty();
}

const std::string& Translator::NameAt(int input) const {
  if (!Has(input)) throw Invalid(fmt::format("it lacks input {}", input));
  return node_->input(input);
}

double Translator::ScalarAt(int input) {
  const Constant& constant = ConstantAt(input);
  if (constant.values.size() == 1) return constant.values[0];
  throw Unsupported(
      fmt::format("input {} is {} and not one number", input, constant.shape.ToString()));
}

Shape Translator::ShapeAt(int input) {
  return IsConstant(input) ? ConstantAt(input).shape : shape(ViewAt(input));
}

const Constant& Translator::ConstantOf(const std::string& name) {
  if (!IsConstant(name)) {
    throw Unsupported(fmt::format("\"{}\" is computed from the data", Printable(name)));
  }
  if (constants_.contains(name)) return constants_[name];
  if (decoded_.contains(name)) return decoded_[name];
  if (!initializers_.contains(name)) {
    throw Invalid(fmt::format("nothing before it gives \"{}\"", Printable(name)));
  }
  const Constant& constant = decoded_[name] = file_.Read(*initializers_[name]);
  Afford(constant.shape);
  return constant;
}

std::optional<double> Translator::ScalarOf(const std::string& name) {
  if (!IsConstant(name) || ConstantOf(name).values.size() != 1) return std::nullopt;
  return ConstantOf(name).values[0];
}

View Translator::ViewOf(const std::string& name) const {
  const auto view = views_.find(name);
  if (view != views_.end()) return view->second;
  if (constants_.contains(name) || initializers_.contains(name)) {
    throw Unsupported(fmt::format("\"{}\" is a constant in place of a blob", Printable(name)));
  }
  throw Invalid(fmt::format("nothing before it gives \"{}\"", Printable(name)));
}

const onnx::Node* Translator::Producer(const std::string& name, std::string_view op,
                                       int inputs) const {
  const auto found = producers_.find(name);
  if (found == producers_.end()) return nullptr;
  const onnx::Node* node = found->second;
  return node->op_type() == op && node->input_size() >= inputs ? node : nullptr;
}

void Translator::Set(View view, int output) {
  const std::string& name = node_->output(output);
  if (!name.empty() && !views_.emplace(name, std::move(view)).second) {
    throw Invalid(fmt::format("\"{}\" has been given before", Printable(name)));
  }
  producers_[name] = node_;
}

void Translator::Set(BlobId blob, int output) {
  Set(View{blob, FirstAxes(shape(blob).rank())}, output);
}

void Translator::Set(Constant constant, int output) {
  const std::string& name = node_->output(output);
  // Exporters store equal weights once, and give the others their names with an Identity.
  if (op() == "Identity") constant.name = name;
  constants_[name] = std::move(constant);
}

void Translator::AddInput(const std::string& name, const Shape& shape) {
  DraftLayer layer;
  layer.settings.set_name(name);
  layer.settings.set_type("Input");
  const Ints dims = shape.With(0, 1).dims();
  layer.settings.mutable_input_param()->add_shape()->mutable_dim()->Add(dims.begin(), dims.end());
  views_[name] = {draft_.Add(std::move(layer), {shape})[0], FirstAxes(shape.rank())};
}

Shape Translator::Afford(const Shape& shape) {
  if (!IsValidShape(shape)) {
    throw Invalid(fmt::format("it needs a tensor of {}", Printable(shape.ToString())));
  }
  budget_ -= shape.Count();
  if (budget_ >= 0) return shape;
  throw Unsupported("the constants computed up to here are many times the size of the file");
}

BlobId Translator::Emit(LayerSpec spec) {
  const Shape top = shape(spec.bottoms[0]);
  return Emit(std::move(spec), top);
}

BlobId Translator::Emit(LayerSpec spec, const Shape& top) {
  return EmitMany(std::move(spec), {top})[0];
}

std::vector<BlobId> Translator::EmitMany(LayerSpec spec, const std::vector<Shape>& tops) {
  for (const Shape& top : tops) {
    if (!IsValidShape(top) || top.Count() == 0) {
      throw Invalid(fmt::format("its result would be {}", Printable(top.ToString())));
    }
    if (top.rank() == 0 || top[0] % batch_ != 0)
      throw Unsupported("it merges the samples of a batch");
  }
  if (draft_.size() >= kMaxLayers)
    throw Unsupported(fmt::format("it is past {} layers", kMaxLayers));
  DraftLayer layer{.bottoms = std::move(spec.bottoms), .weights = std::move(spec.weights)};
  google::protobuf::TextFormat::Parser parser;
  const ProtobufSilencer silencer;
  if (!parser.ParseFromString(spec.settings, &layer.settings)) {
    throw Invalid("one of its attributes is out of range");
  }
  layer.settings.set_type(spec.type);
  layer.settings.set_name((spec.name.empty() ? layer_name_ : spec.name) +
                          (spec.part.empty() ? "" : "/" + spec.part));
  for (const StoredBlob& blob : layer.weights) {
    Afford(blob.shape);
    if (!spec.frozen) continue;
    caffe::ParamSpec& frozen = *layer.settings.add_param();
    frozen.set_lr_mult(0);
    frozen.set_decay_mult(0);
  }
  return draft_.Add(std::move(layer), tops);
}

BlobId Translator::Arrange(const View& view) {
  const Shape stored = shape(view.blob);
  Ints moved = view.order;
  std::erase_if(moved, [&](int64_t axis) { return stored.dims()[axis] == 1; });
  if (std::ranges::is_sorted(moved)) return Reshape(view.blob, shape(view));
  return Emit({"Permute",
               {view.blob},
               fmt::format("permute_param {{ order: [{}] }}", fmt::join(view.order, ", ")),
               "permute"},
              shape(view));
}

BlobId Translator::Reshape(BlobId blob, const Shape& result) {
  if (shape(blob) == result) return blob;
  const std::string& type = draft_.producer(blob).settings.type();
  if (type == "Reshape" || type == "Flatten")
    return Reshape(draft_.producer(blob).bottoms[0], result);
  if (result.rank() == 0) throw Unsupported("it leaves no axis for the batch");
  const bool keeps_first = shape(blob)[0] == result[0];
  const std::string part = op() == "Reshape" || op() == "Flatten" ? "" : "reshape";
  if (keeps_first && result.rank() == 2) return Emit({"Flatten", {blob}, "", part}, result);
  const Ints dims = result.With(0, keeps_first ? 0 : -1).dims();
  return Emit({"Reshape",
               {blob},
               fmt::format("reshape_param {{ shape {{ dim: [{}] }} }}", fmt::join(dims, ", ")),
               part},
              result);
}

std::vector<BlobId> Translator::Slice(BlobId blob, int axis, const Ints& sizes) {
  if (sizes.size() == 1) return {blob};
  if (axis == 0) throw Unsupported("it splits the batch");
  Ints points = {axis};
  std::vector<Shape> tops;
  int64_t end = 0;
  for (const int64_t size : sizes) {
    if (end > 0) points.push_back(end);
    end += size;
    tops.push_back(shape(blob).With(axis, size));
  }
  std::vector<BlobId>& parts = slices_[{blob, points}];
  if (!parts.empty()) return parts;
  const std::string settings = fmt::format("slice_param {{ axis: {} slice_point: [{}] }}", axis,
                                           fmt::join(points.begin() + 1, points.end(), ", "));
  return parts = EmitMany({"Slice", {blob}, settings}, tops);
}

std::string Translator::ModuleAt(int input) {
  if (!Has(input) || IsShared(input)) return "";
  const std::string& name = ConstantAt(input).name;
  const std::string owner = OwnerOf(name);
  const bool is_own_parameter =
      name.find('.') != std::string::npos && name.find_first_of("/:") == std::string::npos;
  return owner.empty() && is_own_parameter ? name : owner;
}

bool Translator::IsShared(int input) const { return uses_at_input_.at({input, NameAt(input)}) > 1; }

}  // namespace doppio::importer
