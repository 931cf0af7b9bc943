#include "export/fold_batch_norm.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "format/prototxt/layer_types.h"
#include "layers/net_outline.h"

namespace doppio {
namespace {

// y = factor * x + offset, for each channel.
struct ChannelMap {
  std::vector<double> factors;
  std::vector<double> offsets;

  void Then(const StoredBlob& gain, const StoredBlob* shift) {
    for (size_t c = 0; c < factors.size(); ++c) {
      factors[c] *= gain.data[c];
      offsets[c] = offsets[c] * gain.data[c] + (shift != nullptr ? shift->data[c] : 0);
    }
  }
};

StoredBlob FloatsOf(const std::vector<double>& values) {
  return {{std::ssize(values)}, {values.begin(), values.end()}};
}

class Folder {
 public:
  explicit Folder(DeployNet& deploy)
      : deploy_(deploy), net_(deploy.definition.net), kept_(net_.layer_size(), true) {
    ParameterTable parameters;
    const NetOutline outline = OutlineNet(deploy.definition, parameters, {});
    std::map<std::string, int> writers;
    for (int index = 0; index < net_.layer_size(); ++index) {
      const caffe::LayerParameter& layer = net_.layer(index);
      for (const std::string& bottom : layer.bottom())
        links_[writers.at(bottom)].readers.push_back(index);
      Links& links = links_[index];
      if (!layer.bottom().empty()) links.source = writers.at(layer.bottom(0));
      if (!layer.top().empty())
        links.rank = outline.net.graph.shape(outline.tops[index][0].value).rank();
      for (const std::string& top : layer.top()) writers[top] = index;
    }
    for (const std::string& output : deploy.outputs)
      links_[writers.at(output)].readers.push_back(-1);
  }

  int Run() && {
    int count = 0;
    for (int index = 0; index < net_.layer_size(); ++index) {
      if (net_.layer(index).type() != "BatchNorm") continue;
      Fold(index);
      ++count;
    }
    deploy_.KeepLayers(kept_);
    return count;
  }

 private:
  struct Links {
    int source = -1;           // The layer that wrote its first bottom.
    std::vector<int> readers;  // The layers that read its tops; -1 stands for the caller.
    int rank = 0;              // The number of axes of its first top.
  };

  std::vector<std::optional<StoredBlob>>& BlobsOf(int layer) {
    return deploy_.weights[layer].blobs;
  }

  ChannelMap MapOfNorm(int norm) {
    const auto& blobs = BlobsOf(norm);
    const double weight = blobs[2]->data[0];
    const double share = weight == 0 ? 0 : 1 / weight;
    ChannelMap map;
    for (size_t c = 0; c < blobs[0]->data.size(); ++c) {
      map.factors.push_back(
          1 / std::sqrt(share * blobs[1]->data[c] + net_.layer(norm).batch_norm_param().eps()));
      map.offsets.push_back(-share * blobs[0]->data[c] * map.factors.back());
    }
    // The forks' gain, and perhaps their offset, follow the statistics.
    if (blobs.size() > 3) map.Then(*blobs[3], blobs.size() > 4 ? &*blobs[4] : nullptr);
    return map;
  }

  bool IsChannelAxis(int axis, int layer) { return axis == 1 || axis + links_[layer].rank == 1; }

  // Returns the Scale that alone reads the BatchNorm, if it has a gain for each channel, or else
  // -1.
  int ScaleAfter(int norm) {
    const std::vector<int>& readers = links_[norm].readers;
    if (readers.size() != 1 || readers[0] < 0) return -1;
    const caffe::LayerParameter& layer = net_.layer(readers[0]);
    const bool fits = layer.type() == "Scale" && layer.bottom_size() == 1 &&
                      IsChannelAxis(layer.scale_param().axis(), norm) &&
                      BlobsOf(readers[0])[0]->shape.rank() == 1;
    return fits ? readers[0] : -1;
  }

  bool CanAbsorb(int index) {
    const caffe::LayerParameter& layer = net_.layer(index);
    if (!kept_[index] || links_[index].readers.size() != 1 || layer.top_size() != 1) return false;
    if (layer.type() == "InnerProduct") return links_[index].rank == 2;
    return layer.has_convolution_param() && !BlobsOf(index).empty() &&
           HasFlag(layer.type(), LayerFlags::kProduct) &&
           IsChannelAxis(layer.convolution_param().axis(), index);
  }

  void Absorb(int index, ChannelMap map) {
    caffe::LayerParameter& layer = *net_.mutable_layer(index);
    auto& blobs = BlobsOf(index);
    StoredBlob& weights = *blobs[0];
    const int64_t channels = std::ssize(map.factors);
    const int64_t count = weights.shape.Count();
    const auto channel_of = [&](int64_t i) {
      if (layer.inner_product_param().transpose()) return i % channels;
      if (layer.type() != "Deconvolution") return i / (count / channels);
      const int64_t group = i / (count / layer.convolution_param().group());
      return group * weights.shape[1] + i / weights.shape.CountFrom(2) % weights.shape[1];
    };
    for (int64_t i = 0; i < count; ++i) {
      weights.data[i] = static_cast<float>(weights.data[i] * map.factors[channel_of(i)]);
    }
    for (int64_t c = 0; blobs.size() > 1 && c < channels; ++c) {
      map.offsets[c] += map.factors[c] * blobs[1]->data[c];
    }
    blobs.resize(2);
    blobs[1] = FloatsOf(map.offsets);
    layer.clear_param();  // Each layer has its own copy of shared weights, and these now differ.
    if (layer.type() == "InnerProduct") {
      layer.mutable_inner_product_param()->clear_bias_term();
    } else {
      layer.mutable_convolution_param()->clear_bias_term();
    }
  }

  void BecomeScale(int norm, const ChannelMap& map) {
    caffe::LayerParameter& layer = *net_.mutable_layer(norm);
    layer.set_type("Scale");
    layer.clear_param();
    layer.clear_batch_norm_param();
    layer.mutable_scale_param()->set_bias_term(true);
    BlobsOf(norm) = {FloatsOf(map.factors), FloatsOf(map.offsets)};
    if (links_[norm].rank > 1) return;
    layer.mutable_scale_param()->set_num_axes(0);
    for (std::optional<StoredBlob>& blob : BlobsOf(norm)) blob->shape = {};
  }

  void Fold(int norm) {
    ChannelMap map = MapOfNorm(norm);
    const int scale = ScaleAfter(norm);
    const std::string top = net_.layer(scale >= 0 ? scale : norm).top(0);
    if (scale >= 0) {
      const auto& blobs = BlobsOf(scale);
      map.Then(*blobs[0], blobs.size() > 1 ? &*blobs[1] : nullptr);
      kept_[scale] = false;
    }
    const int source = links_[norm].source;
    if (CanAbsorb(source)) {
      Absorb(source, map);
      kept_[norm] = false;
    } else {
      BecomeScale(norm, map);
    }
    net_.mutable_layer(kept_[norm] ? norm : source)->set_top(0, top);
  }

  DeployNet& deploy_;
  caffe::NetParameter& net_;
  std::vector<bool> kept_;
  std::map<int, Links> links_;
};

}  // namespace

int FoldBatchNorm(DeployNet& deploy) { return Folder(deploy).Run(); }

}  // namespace doppio
