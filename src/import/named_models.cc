#include "import/named_models.h"

#include <fmt/core.h>

#include <array>

namespace doppio {
namespace {

// Writes a ResNet (He et al., 2015) with the strides and the names that it has in timm.
class ResNetText {
 public:
  ResNetText(const std::array<int, 4>& blocks, bool has_bottlenecks) {
    Add("Input", "data", {}, "data", "input_param { shape { dim: [1, 3, 224, 224] } }");
    AddRelu("act1", AddConvolution("conv1", "bn1", "data", 64, 7, 2));
    Add("Pooling", "maxpool", {"conv1"}, "maxpool",
        "pooling_param { pool: MAX kernel_size: 3 stride: 2 pad: 1 round_mode: FLOOR }");
    std::string x = "maxpool";
    for (int stage = 0; stage < 4; ++stage) {
      for (int block = 0; block < blocks[stage]; ++block) {
        const std::string name = fmt::format("layer{}.{}", stage + 1, block);
        const int stride = stage > 0 && block == 0 ? 2 : 1;
        const int width = 64 << stage;
        const int outputs = has_bottlenecks ? 4 * width : width;
        const std::string branch =
            has_bottlenecks
                ? AddBranch(name, x, {{width, 1, 1}, {width, 3, stride}, {outputs, 1, 1}})
                : AddBranch(name, x, {{width, 3, stride}, {width, 3, 1}});
        if (block == 0 && (stage > 0 || has_bottlenecks)) {
          x = AddConvolution(fmt::format("{}.downsample.0", name),
                             fmt::format("{}.downsample.1", name), x, outputs, 1, stride);
        }
        Add("Eltwise", name, {branch, x}, name, "");
        x = name;
        AddRelu(fmt::format("{}.act", name), x);
      }
    }
    Add("Pooling", "global_pool", {x}, "global_pool",
        "pooling_param { pool: AVE global_pooling: true }");
    Add("InnerProduct", "fc", {"global_pool"}, "fc", "inner_product_param { num_output: 1000 }");
  }

  const std::string& text() const { return text_; }

 private:
  struct Filter {
    int outputs;
    int kernel;
    int stride;
  };

  void Add(const char* type, const std::string& name, const std::vector<std::string>& bottoms,
           const std::string& top, const std::string& settings) {
    text_ += fmt::format("layer {{ name: '{}' type: '{}'", name, type);
    for (const std::string& bottom : bottoms) text_ += fmt::format(" bottom: '{}'", bottom);
    text_ += fmt::format(" top: '{}' {} }}\n", top, settings);
  }

  void AddRelu(const std::string& name, const std::string& blob) {
    Add("ReLU", name, {blob}, blob, "");
  }

  std::string AddConvolution(const std::string& name, const std::string& norm, const std::string& x,
                             int outputs, int kernel, int stride) {
    Add("Convolution", name, {x}, name,
        fmt::format(
            "convolution_param {{ num_output: {} bias_term: false kernel_size: {} stride: {} "
            "pad: {} weight_filler {{ type: 'msra' }} }}",
            outputs, kernel, stride, kernel / 2));
    Add("BatchNorm", norm, {name}, name, "");
    Add("Scale", norm + "/scale", {name}, name, "scale_param { bias_term: true }");
    return name;
  }

  std::string AddBranch(const std::string& block, std::string x,
                        const std::vector<Filter>& filters) {
    for (size_t i = 1; i <= filters.size(); ++i) {
      const auto [outputs, kernel, stride] = filters[i - 1];
      x = AddConvolution(fmt::format("{}.conv{}", block, i), fmt::format("{}.bn{}", block, i), x,
                         outputs, kernel, stride);
      if (i < filters.size()) AddRelu(fmt::format("{}.act{}", block, i), x);
    }
    return x;
  }

  std::string text_;
};

}  // namespace

const std::vector<NamedModel>& NamedModels() {
  constexpr const char* kLicence = "Apache-2.0; trained on ImageNet-1k, which has terms of its own";
  static const std::vector<NamedModel> kModels = {
      {"resnet18",
       ResNetText({2, 2, 2, 2}, /*has_bottlenecks=*/false).text(),
       {"timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf", "model.safetensors",
        46'807'446, "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"},
       kLicence},
      {"resnet50",
       ResNetText({3, 4, 6, 3}, /*has_bottlenecks=*/true).text(),
       {"timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef", "model.safetensors",
        102'469'840, "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb"},
       kLicence}};
  return kModels;
}

}  // namespace doppio
