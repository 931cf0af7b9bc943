"""A net keeps its weights packed. However they change, no pass may see old ones."""

import os

import caffe
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from workspace import Workspace

NET = """layer { name: "x" type: "Input" top: "x"
  input_param { shape { dim: 1 dim: 16 dim: 24 dim: 24 } } }
layer { name: "a" type: "Convolution" bottom: "x" top: "a"
  convolution_param { num_output: 16 kernel_size: 3 weight_filler { type: "xavier" } } }
layer { name: "norm" type: "BatchNorm" bottom: "a" top: "n" batch_norm_param { eps: 0.5 } }
layer { name: "b" type: "Convolution" bottom: "n" top: "b"
  convolution_param { num_output: 4 kernel_size: 1 weight_filler { type: "xavier" } } }
layer { name: "loss" type: "Reduction" bottom: "b" top: "loss" loss_weight: 1
  reduction_param { operation: SUMSQ } include { phase: TRAIN } }
"""
SOLVER = """net: "net.prototxt" base_lr: 0.0001 lr_policy: "fixed" snapshot_prefix: "run"
test_iter: 3 test_interval: 1000"""


def convolve(x, blobs):
    weights, bias = (blob.data.astype(np.float64) for blob in blobs)
    patches = sliding_window_view(x, weights.shape[2:], axis=(2, 3))
    return np.einsum("ncyxij,fcij->nfyx", patches, weights) + bias[:, None, None]


def reference(net, x):
    """Returns blobs n and b."""
    mean, variance, weight = (blob.data.astype(np.float64) for blob in net.params["norm"])
    factor = 1 / weight[0] if weight[0] else 0
    centred = convolve(x, net.params["a"]) - factor * mean[:, None, None]
    n = centred / np.sqrt(factor * variance[:, None, None] + 0.5)
    return n, convolve(n, net.params["b"])


class Inference(Workspace):
    def setUp(self):
        super().setUp()
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.folder)
        self.write("net.prototxt", NET)
        self.random = np.random.default_rng(1)
        self.net = caffe.Net("net.prototxt", caffe.TEST)
        self.assert_current(self.net)

    def image(self, side=24):
        return self.random.standard_normal((1, 16, side, side), np.float32)

    def assert_current(self, net, side=24):
        """The ninth pass finds the weights that the eighth has packed."""
        for _ in range(9):
            x = self.image(side)
            self.assert_close(net.forward(x=x)["b"], reference(net, x)[1])

    def test_edits(self):
        for layer, index in ("a", 0), ("b", 0), ("a", 1), ("norm", 2), ("norm", 1), ("norm", 0):
            self.net.params[layer][index].data.flat[0] += 2
            self.assert_current(self.net)

    def test_an_array_that_the_script_holds(self):
        held = self.net.params["a"][0].data
        self.assert_current(self.net)
        held *= -1
        self.assert_current(self.net)

    def test_weights_from_a_file_and_from_another_net(self):
        caffe.Net("net.prototxt", caffe.TEST).save("other.caffemodel")
        self.net.copy_from("other.caffemodel")
        self.assert_current(self.net)
        leader = caffe.Net("net.prototxt", caffe.TEST)
        self.net.share_with(leader)
        self.assert_current(self.net)
        leader.params["a"][0].data[...] *= 2
        self.assert_current(self.net)

    def test_a_test_net_follows_its_solver(self):
        self.write("solver.prototxt", SOLVER)
        solver = caffe.SGDSolver("solver.prototxt")
        for _ in range(3):
            self.assert_current(solver.test_nets[0])
            solver.net.blobs["x"].data[...] = self.image()
            solver.step(1)

    def test_an_inner_blob_has_the_weights_of_its_pass(self):
        # Each round's older weights lie at the same address, and are used twice.
        for _ in range(2):
            x = self.image()
            self.net.forward(x=x)
            expected = reference(self.net, x)[0], convolve(x, self.net.params["a"])
            caffe.Net("net.prototxt", caffe.TEST).save("other.caffemodel")
            self.net.copy_from("other.caffemodel")
            self.assert_close(self.net.blobs["n"].data, expected[0])
            self.assert_close(self.net.blobs["a"].data, expected[1])
        self.assert_current(self.net)

    def test_more_shapes_than_plans_are_kept(self):
        for side in range(3, 75):
            x = self.image(side)
            self.assert_close(self.net.forward(x=x)["b"], reference(self.net, x)[1])
        self.net.params["a"][0].data[...] *= 2
        for side in 3, 40, 74:
            self.assert_current(self.net, side)

    def test_a_fork_has_weights_of_its_own(self):
        child = os.fork()
        if child == 0:
            status = 1
            try:
                self.assert_current(self.net)
                self.net.params["a"][0].data[...] *= 2
                self.assert_current(self.net)
                status = 0
            finally:
                os._exit(status)
        self.assertEqual(os.waitpid(child, 0)[1], 0)
        self.assert_current(self.net)


class NotANumber(Workspace):
    def test_it_passes_the_relu_of_an_inner_product(self):
        for outputs in (2, 200):  # Our own product, and oneDNN's.
            self.write(
                "net.prototxt",
                f"""input: "x" input_shape {{ dim: 2 dim: 300 }}
                layer {{ name: "y" type: "InnerProduct" bottom: "x" top: "y"
                  inner_product_param {{ num_output: {outputs} }} }}
                layer {{ name: "relu" type: "ReLU" bottom: "y" top: "y" }}""",
            )
            net = caffe.Net(str(self.folder / "net.prototxt"), caffe.TEST)
            weights = net.params["y"][0].data
            weights[...] = np.random.default_rng(1).integers(-3, 4, weights.shape)
            x = np.ones((2, 300), np.float32)
            x[0, 7] = np.nan
            np.testing.assert_array_equal(net.forward(x=x)["y"], np.maximum(x @ weights.T, 0))

    def test_it_passes_the_relu_of_a_convolution(self):
        for group in (1, 8):  # Our own kernel, and oneDNN's.
            self.write(
                "net.prototxt",
                f"""input: "x" input_shape {{ dim: 1 dim: 32 dim: 2 dim: 2 }}
                layer {{ name: "y" type: "Convolution" bottom: "x" top: "y"
                  convolution_param {{ num_output: 32 kernel_size: 1 group: {group}
                    weight_filler {{ value: 1 }} }} }}
                layer {{ name: "relu" type: "ReLU" bottom: "y" top: "y" }}""",
            )
            x = np.ones((1, 32, 2, 2), np.float32)
            x[0, 0, 0, 0] = np.nan
            y = caffe.Net(str(self.folder / "net.prototxt"), caffe.TEST).forward(x=x)["y"]
            np.testing.assert_array_equal(y[0, 0].ravel(), [np.nan] + [32 / group] * 3)
