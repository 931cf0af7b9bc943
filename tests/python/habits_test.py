"""What public pycaffe projects do, beyond BVLC's own examples."""

import os

import caffe
import numpy as np
from workspace import Workspace

INPUT = 'layer { name: "x" type: "Input" top: "x" input_param { shape { dim: 2 dim: 4 } } }\n'
RECORDS = """layer { name: "x" type: "MemoryData" top: "x" top: "label"
  memory_data_param { batch_size: 2 channels: 4 height: 1 width: 1 } }
"""
LOSS = 'layer { name: "loss" type: "Reduction" bottom: "fc" top: "loss" loss_weight: 1 }\n'
X = np.arange(8, dtype=np.float32).reshape(2, 4)


def inner_product(outputs, name="fc"):
    return f"""layer {{ name: "{name}" type: "InnerProduct" bottom: "x" top: "{name}"
      inner_product_param {{ num_output: {outputs} weight_filler {{ type: "xavier" }} }} }}\n"""


class Habits(Workspace):
    def setUp(self):
        super().setUp()
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.folder)

    def net(self, text, weights=None):
        self.write("net.prototxt", text)
        return caffe.Net("net.prototxt", caffe.TEST, weights=weights)

    def solver(self, source, fields=""):
        self.write("net.prototxt", source + inner_product(3) + LOSS)
        common = 'net: "net.prototxt" base_lr: 0.5 lr_policy: "fixed" snapshot_prefix: "run"'
        self.write("solver.prototxt", f"{common} {fields}")
        return caffe.SGDSolver("solver.prototxt")

    def test_the_names_of_the_vector_types(self):
        from caffe._caffe import BlobVec, RawBlobVec

        self.assertIs(type(self.net(INPUT + inner_product(3)).params["fc"]), BlobVec)
        self.assertIs(RawBlobVec, BlobVec)

    def test_pruned_weights_are_saved_for_a_smaller_net(self):
        net = self.net(INPUT + inner_product(5, "kept") + inner_product(3))
        weights, bias = net.params["fc"]
        rows = weights.data[[0, 2]]
        bias.data[...] = [1, 2, 3]
        weights.reshape(2, 4)
        weights.data[...] = rows
        bias.reshape(2)  # It keeps its first values.
        self.assertEqual(weights.diff.shape, (2, 4))
        net.save("pruned.caffemodel")
        net.save("pruned.caffemodel")
        small = self.net(INPUT + inner_product(5, "kept") + inner_product(2), "pruned.caffemodel")
        outputs = small.forward(x=X)
        self.assert_close(outputs["fc"], X @ rows.T + [1, 2])
        self.assert_close(outputs["kept"], X @ net.params["kept"][0].data.T)
        self.assertEqual({*os.listdir()}, {"net.prototxt", "pruned.caffemodel"})

    def test_a_net_runs_only_while_its_weights_fit(self):
        net = self.net(INPUT + inner_product(3))
        weights, bias = net.params["fc"]
        bias.reshape(2)
        bias.data[...] = 7
        with self.assertRaisesRegex(caffe.Error, r'blob 1 of layer "fc" .* takes \(3,\)'):
            net.forward()
        with self.assertRaisesRegex(caffe.Error, "HDF5"):
            net.save("pruned.h5")
        bias.reshape(3)
        weights.reshape(3, 4, 1, 1)
        weights.data[...] = 1
        self.assert_close(net.forward(x=X)["fc"], X.sum(1, keepdims=True) + np.array([7, 7, 0]))

    def test_assigning_a_blob_copies_it(self):
        net = self.net(INPUT + inner_product(3, "old") + inner_product(3))
        net.params["old"][1].data[...] = [1, 2, 3]
        net.params["fc"][0] = net.params["old"][0]
        net.params["fc"][1:] = net.params["old"][1:]
        outputs = net.forward(x=X)
        self.assert_close(outputs["fc"], outputs["old"])
        with self.assertRaises(ValueError):
            net.params["fc"][:] = net.params["old"][1:]

    def test_a_gray_image_fills_all_channels(self):
        net = self.net(INPUT.replace("dim: 4", "dim: 3 dim: 2 dim: 2") + inner_product(3))
        gray = X.reshape(2, 1, 2, 2)
        expected = gray.repeat(3, 1).reshape(2, 12) @ net.params["fc"][0].data.T
        self.assert_close(net.forward(x=gray)["fc"], expected)

    def test_large_gradients_add_up(self):
        width = 400_003  # They are copied in pieces, and the last is shorter.
        net = self.net(INPUT.replace("dim: 4", f"dim: {width}") + inner_product(3) + LOSS)
        x = np.random.default_rng(1).random((2, width), np.float32)
        for _ in range(2):
            net.forward(x=x)
            net.backward()
        self.assert_close(net.params["fc"][0].diff, np.tile(2 * x.sum(0), (3, 1)))

    def test_a_test_net_needs_records_only_when_a_test_falls_due(self):
        fields = "test_iter: 1 test_interval: 3 test_initialization: false max_iter: 3"
        solver = self.solver(RECORDS, fields)
        with self.assertRaisesRegex(caffe.Error, "TRAIN net.*\n.*set_input_arrays"):
            solver.step(1)
        records = X.reshape(2, 4, 1, 1), np.zeros(2)
        solver.net.set_input_arrays(*records)
        for call in (lambda: solver.step(4), solver.solve):
            with self.assertRaisesRegex(caffe.Error, "TEST net"):
                call()
        self.assertEqual(solver.iter, 0)
        solver.step(3)
        with self.assertRaisesRegex(caffe.Error, "TEST net"):
            solver.step(1)
        solver.test_nets[0].set_input_arrays(*records)
        solver.step(1)
        self.assertEqual(solver.iter, 4)

    def test_restore_keeps_the_solvers_settings(self):
        solver = self.solver(INPUT)
        solver.step(1)
        solver.snapshot()
        solver.param.base_lr = 0.25
        solver.restore("run_iter_1.solverstate")
        self.write("solver.prototxt", self.read("solver.prototxt").replace("0.5", "8"))
        (self.folder / "net.prototxt").unlink()
        solver.restore("run_iter_1.solverstate")
        solver.step(1)
        # Each bias has a gradient of 2, one for each sample.
        np.testing.assert_allclose(solver.net.params["fc"][1].data, -2 * (0.5 + 0.25))

    def test_a_solver_may_only_read_data(self):
        self.solver(RECORDS)
        self.write("net.prototxt", RECORDS)
        reader = caffe.AdamSolver("solver.prototxt")
        reader.net.set_input_arrays(X.reshape(2, 4, 1, 1), np.zeros(2))
        self.assert_close(reader.net.forward()["x"].reshape(2, 4), X)
        with self.assertRaisesRegex(caffe.Error, "no loss layer"):
            reader.step(1)
