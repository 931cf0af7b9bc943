// The methods of Net that read and write its blobs and their diffs, and go backward.

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "api/net_impl.h"
#include "runtime/parameter_values.h"

namespace doppio::api {
namespace {

// A script may go backward through a large InnerProduct again and again. Faulting in the copy of
// its gradient would then take longer than computing it, unless that copy has huge pages.
std::vector<float> ReadGradient(const Job& job, Range range) {
  constexpr size_t kHugePage = size_t{2} << 20;
  constexpr int64_t kPiece = 1 << 18;  // 1 MiB: the allocator reuses it, and a GPU sends it well.
  size_t bytes = range.count * sizeof(float);
  if (bytes < 2 * kHugePage) return job.device.Read(Space::kGradients, range);
  std::vector<float> values;
  values.reserve(range.count);
  void* memory = values.data();
  std::align(kHugePage, kHugePage, memory, bytes);
  madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  for (int64_t done = 0; done < range.count; done += kPiece) {
    const std::vector<float> piece = job.device.Read(
        Space::kGradients, {range.begin + done, std::min(kPiece, range.count - done)});
    values.insert(values.end(), piece.begin(), piece.end());
  }
  return values;
}

// Returns the gradient of each blob of `layers`. Unless `computed` has it, that is zeros, or with
// `leaves_empty` no values at all.
std::map<std::string, std::vector<Blob>> ParameterGradients(const Job& job, const doppio::Net& net,
                                                            const std::set<int>& computed,
                                                            bool leaves_empty) {
  std::map<std::string, std::vector<Blob>> gradients;
  for (size_t layer = 0; layer < net.layer_blobs().size(); ++layer) {
    for (const auto& [index, shape] : net.layer_blobs()[layer]) {
      gradients[net.graph().layers[layer].name].push_back(
          {shape.dims(), computed.contains(index)
                             ? ReadGradient(job, job.parameters[index].range)
                             : std::vector<float>(leaves_empty ? 0 : shape.Count())});
    }
  }
  return gradients;
}

// The pass over the whole net that `options` asks for.
BackwardRecord RecordOf(doppio::Net& net, const BackwardOptions& options) {
  BackwardRecord record{net.layers(), net.blobs().passes()};
  for (const auto& [name, values] : options.gradients) {
    const TopId top = net.TopsNamed(name).back();
    const Shape& shape = net.blobs().ShapeOf(top);
    if (std::ssize(values) != shape.Count()) {
      throw doppio::Error("",
                          fmt::format("blob \"{}\" is {}, but its gradient has {} values", name,
                                      shape.ToString(), values.size()),
                          "give one for each element");
    }
    record.seeds[top] = Tensor::Of(shape, values);
  }
  for (const TopId top : net.outline().results) {
    const float weight = net.outline().top(top).loss_weight;
    if (options.losses && weight != 0 && !record.seeds.contains(top)) {
      record.losses.push_back({top, weight});
    }
  }
  return record;
}

}  // namespace

bool Net::has_batch() const { return !impl_->net().blobs().empty(); }

std::map<std::string, Blob> Net::Blobs(const std::vector<std::string>& names) {
  Public([&] { impl_->RequireBatch(); });
  return Data(names);
}

Gradients Net::Backward(const BackwardOptions& options) {
  return impl_->job().RunHere([&] {
    impl_->RequireBatch();
    doppio::Net& net = impl_->net();
    Job& job = impl_->job().job();
    BackwardRecord record = RecordOf(net, options);
    std::set<TopId> unique;
    for (const std::string& name : options.blobs) unique.insert(net.TopsNamed(name).front());
    const std::vector<TopId> wanted(unique.begin(), unique.end());
    BackwardRecord::Outcome outcome = record.Run(job, net, wanted, record.RouteTo(net, wanted));
    Gradients gradients{.parameters = ParameterGradients(job, net, outcome.parameters, false)};
    for (const std::string& name : options.blobs) {
      const TopId top = net.TopsNamed(name).front();
      const Tensor& found = outcome.gradients[top];
      StoredBlob blob = (found.owner ? found : Tensor::Of(net.blobs().ShapeOf(top))).ToBlob();
      gradients.blobs[name] = {blob.shape.dims(), std::move(blob.data)};
    }
    return gradients;
  });
}

std::vector<int64_t> Net::shape_of(const std::string& blob) const {
  return Public([&] { return impl_->net().blobs().ShapeOf(blob).dims(); });
}

void Net::Reshape() {
  impl_->job().RunHere([&] { impl_->net().blobs().Reshape(); });
}

std::map<std::string, Blob> Net::Data(const std::vector<std::string>& blobs) {
  return impl_->job().RunHere([&] { return PublicBlobs(impl_->net().blobs().Read(blobs)); });
}

void Net::SetBlob(const std::string& blob, std::span<const float> values,
                  const std::vector<int64_t>& shape) {
  impl_->job().RunHere([&] {
    const TopId first = impl_->net().TopsNamed(blob).front();
    const Tensor tensor = CheckedTensor(fmt::format("blob \"{}\"", blob), Shape(shape), values);
    if (impl_->inputs().Fills(first)) impl_->inputs().SetBlob(blob, tensor);
    impl_->net().blobs().Write(blob, tensor);
  });
}

std::map<std::string, Blob> Net::Diffs(const std::vector<std::string>& blobs) {
  return impl_->job().RunHere([&] { return PublicBlobs(impl_->net().diffs().Read(blobs)); });
}

void Net::SetDiff(const std::string& blob, std::span<const float> values) {
  impl_->job().RunHere([&] { impl_->net().diffs().Write(blob, values); });
}

bool Net::has_written_seeds() const { return impl_->net().diffs().has_written_seeds(); }

std::map<std::string, std::vector<Blob>> Net::BackwardFromTo(
    int start, int end, const std::vector<std::string>& blobs) {
  return impl_->job().RunHere([&] {
    const std::set<int> computed = impl_->net().diffs().Backward(impl_->Between(end, start), blobs);
    return ParameterGradients(impl_->job().job(), impl_->net(), computed, /*leaves_empty=*/true);
  });
}

}  // namespace doppio::api
