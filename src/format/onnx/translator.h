#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "format/onnx/constant.h"
#include "format/onnx/net_draft.h"
#include "format/onnx/onnx_file.h"

namespace doppio::importer {

// A blob as the model sees it. A Transpose only changes `order`, so that a block which the model
// computes channels-last needs no Permute layers. Axis 0 is always the batch.
struct View {
  BlobId blob = 0;
  Ints order;  // The blob's axis behind each of the view's.
};

// A layer to be added for the current node.
struct LayerSpec {
  std::string type;
  std::vector<BlobId> bottoms;
  std::string settings;  // In the syntax of a prototxt.
  std::string part;      // Ends the layer's name, if the node takes several layers.
  std::vector<StoredBlob> weights;
  bool frozen = false;
  std::string name;  // If it is empty, the layer is named after the node.
};

// What the translation of one node works with: the node, the values before it, and the net so far.
// Nothing in a model is trusted, so every method may throw Error.
class Translator {
 public:
  // `batch` is the batch size for which shapes are worked out.
  Translator(const OnnxFile& file, bool stock_layers, int64_t batch);

  bool stock_layers() const { return stock_layers_; }
  int64_t opset() const { return file_.opset(); }
  int64_t batch() const { return batch_; }
  const OnnxFile& file() const { return file_; }
  NetDraft& draft() { return draft_; }

  // Makes `node` the current one.
  void Enter(const onnx::Node& node);
  const onnx::Node& node() const { return *node_; }
  const std::string& op() const { return node_->op_type(); }
  // An error about a node that makes no sense, and one about a node that no layers can express.
  Error Invalid(std::string_view cause) const;
  Error Unsupported(std::string_view cause) const;

  // The current node's attributes. A missing one has the value `fallback`.
  int64_t Int(const char* name, int64_t fallback) const;
  float Float(const char* name, float fallback) const;
  std::string Text(const char* name, const char* fallback) const;
  // Returns a list that newer operator sets give as an input, and older ones as an attribute.
  Ints List(const char* name, const Ints& fallback = {}, int input = -1);
  // Returns an axis counted from the front.
  int Axis(int64_t axis, int rank) const;

  // The current node's inputs.
  bool Has(int input) const;
  const std::string& NameAt(int input) const;
  bool IsConstant(int input) const { return IsConstant(NameAt(input)); }
  const Constant& ConstantAt(int input) { return ConstantOf(NameAt(input)); }
  double ScalarAt(int input);
  Shape ShapeAt(int input);
  View ViewAt(int input) const { return ViewOf(NameAt(input)); }
  BlobId BlobAt(int input) { return Arrange(ViewAt(input)); }

  // Any earlier values, for recognising patterns.
  bool IsConstant(const std::string& name) const { return !views_.contains(name); }
  const Constant& ConstantOf(const std::string& name);
  // Returns nothing unless the value is a constant with one element.
  std::optional<double> ScalarOf(const std::string& name);
  View ViewOf(const std::string& name) const;
  // Returns the node that gave a value, if that has this operator and at least so many inputs.
  const onnx::Node* Producer(const std::string& name, std::string_view op, int inputs = 1) const;

  // The current node's outputs.
  void Set(View view, int output = 0);
  void Set(BlobId blob, int output = 0);
  void Set(Constant constant, int output = 0);
  void AddInput(const std::string& name, const Shape& shape);

  Shape shape(BlobId blob) const { return draft_.shape(blob); }
  Shape shape(const View& view) const { return Permuted(shape(view.blob), view.order); }
  // Returns the shape after charging its elements to a budget, which is in proportion to the
  // file's size. Call it before making a constant.
  Shape Afford(const Shape& shape);

  // Adds a layer. Its top has the first bottom's shape, unless one is given.
  BlobId Emit(LayerSpec spec);
  BlobId Emit(LayerSpec spec, const Shape& top);
  std::vector<BlobId> EmitMany(LayerSpec spec, const std::vector<Shape>& tops);
  // Returns a blob whose axes are in the view's order.
  BlobId Arrange(const View& view);
  BlobId Reshape(BlobId blob, const Shape& result);
  // Returns the parts of a blob along one axis. Equal cuts of one blob share a layer.
  std::vector<BlobId> Slice(BlobId blob, int axis, const Ints& sizes);

  // Returns the name of the PyTorch module that owns the constant at that input, or "".
  std::string ModuleAt(int input);
  // Whether several nodes have the current node's input as their input at that place.
  bool IsShared(int input) const;

 private:
  const OnnxFile& file_;
  const bool stock_layers_;
  const int64_t batch_;
  int64_t budget_;
  NetDraft draft_;
  const onnx::Node* node_ = nullptr;
  std::string layer_name_;

  std::map<std::string, const onnx::Tensor*> initializers_;
  std::map<std::string, Constant> constants_;  // Those that nodes have computed.
  std::map<std::string, Constant> decoded_;    // The initializers that the current node has read.
  std::map<std::string, View> views_;
  std::map<std::string, const onnx::Node*> producers_;
  std::map<std::string, int> nodes_in_module_;
  std::map<std::pair<int, std::string>, int> uses_at_input_;
  std::map<std::pair<BlobId, Ints>, std::vector<BlobId>> slices_;
};

// Returns null if the node lacks that attribute.
const onnx::Attribute* FindAttribute(const onnx::Node& node, std::string_view name);

}  // namespace doppio::importer
