#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "layers/layer_builder.h"

namespace doppio {

// Ties the blobs of one net's layers to parameters, by Caffe's rules: within the net through
// `param { name }`, and with earlier nets through the layer's name.
class ParameterBinder {
 public:
  ParameterBinder(Graph& graph, ParameterTable& table) : graph_(graph), table_(table) {}

  ParameterTable& table() const { return table_; }

  void BeginLayer(const caffe::LayerParameter& layer);
  // Counts a blob that the layer will bind. Throws Error.
  void Declare(const LayerBuilder& b, bool learnable);
  // The value of the layer's next blob, in its owner's shape. Throws Error.
  ValueId Bind(const LayerBuilder& b, const Shape& shape, const Filler& filler, bool learnable);
  const std::vector<ParameterTable::Use>& layer_blobs() const { return blobs_; }
  // Throws Error if the file describes more blobs than the layer declared or bound.
  void RefuseExtraBlobs(const LayerBuilder& b) const;
  // Calls RefuseExtraBlobs, and records the layer's blobs in the table.
  void EndLayer(const LayerBuilder& b);

  // Marks the parameters whose gradient is needed. Call it after the last layer.
  void Finish(bool force_backward);

 private:
  struct Multipliers {
    bool has_lr = false;
    bool has_decay = false;
  };

  int position() const { return static_cast<int>(blobs_.size()); }
  int FromEarlierNet(const LayerBuilder& b, const Shape& shape) const;
  int FromEarlierLayer(const LayerBuilder& b, const caffe::ParamSpec& spec,
                       const Shape& shape) const;
  int Create(const LayerBuilder& b, const Shape& shape, const Filler& filler);
  void SetMultipliers(const LayerBuilder& b, const caffe::ParamSpec& spec, int index,
                      bool learnable);

  Graph& graph_;
  ParameterTable& table_;
  std::map<std::string, int> named_;
  std::map<int, Multipliers> created_;  // The parameters that this net added to the table.
  std::set<int> learnable_;
  std::set<std::string> layers_with_blobs_;

  const caffe::LayerParameter* layer_ = nullptr;
  const std::vector<ParameterTable::Use>* earlier_blobs_ = nullptr;
  int declared_ = 0;
  std::vector<ParameterTable::Use> blobs_;
};

}  // namespace doppio
