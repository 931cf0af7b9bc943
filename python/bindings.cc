// doppio._core binds the C++ library as it is. The package's Python files build pycaffe's interface
// on it. Arrays cross as buffers, so that one build serves every version of NumPy.

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <atomic>
#include <csignal>
#include <functional>

#include "doppio/solver.h"

namespace {

namespace api = doppio::api;
namespace py = pybind11;

// Returns the array's floats, which are valid while the array lives and is not resized.
std::span<const float> FloatsOf(const py::buffer& array) {
  const py::buffer_info info = array.request();
  if (info.format != "f" || PyBuffer_IsContiguous(info.view(), 'C') == 0) {
    throw py::type_error("expected a contiguous array of float32");
  }
  return {static_cast<const float*>(info.ptr), static_cast<size_t>(info.size)};
}

py::buffer_info BufferOf(api::Blob& blob) {
  const std::vector<py::ssize_t> shape(blob.shape.begin(), blob.shape.end());
  std::vector<py::ssize_t> strides(shape.size(), sizeof(float));
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return {blob.values.data(), shape, strides};
}

// While this lives, Ctrl-C asks the solver to stop. Python itself would see the signal only after
// the solver has returned.
class StopOnInterrupt {
 public:
  explicit StopOnInterrupt(api::Solver& solver) {
    running = &solver;
    struct sigaction action {};
    action.sa_handler = [](int) { running.load()->RequestStop(); };
    action.sa_flags = SA_RESTART;
    sigaction(SIGINT, &action, &before_);
  }
  StopOnInterrupt(const StopOnInterrupt&) = delete;
  StopOnInterrupt& operator=(const StopOnInterrupt&) = delete;
  ~StopOnInterrupt() { sigaction(SIGINT, &before_, nullptr); }

 private:
  static inline std::atomic<api::Solver*> running = nullptr;
  struct sigaction before_ {};
};

// Runs `iterations` steps, or Solve if there is no number. Returns whether the solver was stopped.
bool Train(api::Solver& solver, std::optional<int> iterations, bool catches_interrupts) {
  const py::gil_scoped_release unlocked;
  std::optional<StopOnInterrupt> stop;
  if (catches_interrupts) stop.emplace(solver);
  if (iterations) {
    solver.Step(*iterations);
  } else {
    solver.Solve();
  }
  return solver.stopped();
}

api::Gradients Backward(api::Net& net, const std::map<std::string, py::buffer>& gradients,
                        bool losses, const std::vector<std::string>& blobs,
                        const std::string& start, const std::string& end) {
  api::BackwardOptions options{.losses = losses, .blobs = blobs, .start = start, .end = end};
  for (const auto& [name, array] : gradients) options.gradients[name] = FloatsOf(array);
  const py::gil_scoped_release unlocked;
  return net.Backward(options);
}

void BindValues(py::module_& module) {
  py::register_exception<api::Error>(module, "Error", PyExc_RuntimeError);
  py::class_<api::Blob>(module, "Blob", py::buffer_protocol()).def_buffer(BufferOf);
  py::class_<api::LayerInfo>(module, "LayerInfo")
      .def_readonly("name", &api::LayerInfo::name)
      .def_readonly("type", &api::LayerInfo::type)
      .def_readonly("bottoms", &api::LayerInfo::bottoms)
      .def_readonly("tops", &api::LayerInfo::tops)
      .def_readonly("loss_weights", &api::LayerInfo::loss_weights)
      .def_readonly("parameter_shapes", &api::LayerInfo::parameter_shapes);
  py::class_<api::Gradients>(module, "Gradients")
      .def_readonly("blobs", &api::Gradients::blobs)
      .def_readonly("parameters", &api::Gradients::parameters);
}

void BindSession(py::module_& module) {
  py::class_<api::Session>(module, "Session")
      .def(
          py::init([](const std::string& gpu, int threads, bool quiet, const std::string& precision,
                      const std::string& reduce, std::optional<int> timeout) {
            return api::Session({gpu, threads,
                                 quiet ? api::Logging::kWarnings : api::Logging::kProgress,
                                 precision, reduce, timeout});
          }))
      .def("rank", &api::Session::rank)
      .def("ranks", &api::Session::ranks);
}

void BindNet(py::module_& module) {
  using api::Net;
  using Names = std::vector<std::string>;
  const py::call_guard<py::gil_scoped_release> unlocked;
  py::class_<Net>(module, "Net")
      .def(py::init([](const api::Session& session, const std::string& model, const Names& weights,
                       bool train, const Names& stages, std::optional<int> level) {
        return Net(session, model,
                   {weights, train ? api::Phase::kTrain : api::Phase::kTest, stages, level});
      }))
      .def("layers", &Net::layers)
      .def("input_names", &Net::input_names)
      .def("output_names", &Net::output_names)
      .def("blob_shapes", &Net::blob_shapes)
      .def("set_input",
           [](Net& net, const std::string& blob, const py::buffer& values,
              const std::vector<int64_t>& shape) { net.SetInput(blob, FloatsOf(values), shape); })
      .def("set_memory_data",
           [](Net& net, const std::string& layer, const py::buffer& records,
              const py::buffer& labels) {
             net.SetMemoryData(layer, FloatsOf(records), FloatsOf(labels));
           })
      .def("set_blob",
           [](Net& net, const std::string& blob, const py::buffer& values,
              const std::vector<int64_t>& shape) { net.SetBlob(blob, FloatsOf(values), shape); })
      .def("forward", &Net::ForwardFromTo, unlocked)
      .def("batch_shapes", &Net::batch_shapes)
      .def("has_batch", &Net::has_batch)
      .def("blobs", &Net::Blobs, unlocked)
      .def("backward", Backward)
      .def("parameters", &Net::Parameters)
      .def("set_parameter",
           [](Net& net, const std::string& layer, int index, const py::buffer& values) {
             net.SetParameter(layer, index, FloatsOf(values));
           })
      .def("load_weights", &Net::LoadWeights)
      .def("save", &Net::Save);
}

void BindSolver(py::module_& module) {
  using api::Solver;
  constexpr auto kPartOfSolver = py::return_value_policy::reference_internal;
  py::class_<Solver>(module, "Solver")
      .def(py::init([](const api::Session& session, const std::string& path,
                       const std::string& overrides, const std::string& snapshot, bool resume,
                       const std::string& report_dir, std::optional<int> global_batch,
                       bool reproducible) {
        return Solver(session, path,
                      {.snapshot = snapshot,
                       .overrides = overrides,
                       .global_batch = global_batch,
                       .reproducible = reproducible,
                       .resume = resume,
                       .report_dir = report_dir,
                       .keep_last_batch = true});
      }))
      .def("train_net", &Solver::train_net, kPartOfSolver)
      .def("test_net", &Solver::test_net, kPartOfSolver)
      .def("test_net_count", &Solver::test_net_count)
      .def("train", Train)
      .def("snapshot", &Solver::Snapshot)
      .def("last_update", &Solver::LastUpdate)
      .def("iteration", &Solver::iteration)
      .def("loss", &Solver::loss);
}

}  // namespace

PYBIND11_MODULE(_core, module) {  // NOLINT
  BindValues(module);
  BindSession(module);
  BindNet(module);
  BindSolver(module);
}
