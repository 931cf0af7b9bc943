"""The ways in which public scripts for pycaffe use a net."""

import sys

import caffe
import numpy as np
from workspace import Workspace

# Like an inception module, it has branches on both sides of "middle".
BRANCHES = """force_backward: true
layer { name: "x" type: "Input" top: "x" input_param { shape { dim: [1, 6] } } }
layer { name: "stem" type: "Power" bottom: "x" top: "stem" power_param { scale: 2 } }
layer { name: "left" type: "Power" bottom: "stem" top: "left" power_param { scale: 3 } }
layer { name: "relu" type: "ReLU" bottom: "left" top: "left" }
layer { name: "middle" type: "Power" bottom: "stem" top: "middle" power_param { scale: 5 } }
layer { name: "right" type: "Power" bottom: "stem" top: "right" power_param { scale: 7 } }
layer { name: "sum" type: "Eltwise" bottom: "left" bottom: "middle" bottom: "right" top: "sum" }
"""


class Dreams(Workspace):
    """DeepDream follows the gradient of one inner blob, at several sizes of the input."""

    def setUp(self):
        super().setUp()
        self.write("net.prototxt", BRANCHES)
        self.net = caffe.Net(self.folder / "net.prototxt", caffe.TEST)

    def assert_slope(self, end, size, slope):
        self.net.blobs["x"].reshape(1, size)
        self.net.blobs["x"].data[...] = 1
        self.net.forward(end=end)
        self.net.blobs[end].diff[...] = 1
        self.net.backward(start=end)
        np.testing.assert_array_equal(self.net.blobs["x"].diff, np.full((1, size), slope))

    def test_branches_that_no_pass_has_reached_add_nothing(self):
        for _ in range(4):
            self.assert_slope("middle", 6, 2 * 5)

    def test_an_earlier_dream_leaves_nothing_once_the_size_has_changed(self):
        self.assert_slope("sum", 6, 2 * (3 + 5 + 7))
        for size in (2, 2, 4, 6, 6):
            self.assert_slope("middle", size, 2 * 5)
        self.assert_slope("sum", 6, 2 * (3 + 5 + 7))

    def test_at_one_size_the_other_branches_keep_their_diffs_as_in_caffe(self):
        self.assert_slope("sum", 6, 2 * (3 + 5 + 7))
        for _ in range(3):
            self.assert_slope("middle", 6, 2 * (3 + 5 + 7))


class FineTuning(Workspace):
    def test_zero_weights_are_reported_only_if_the_script_has_left_them(self):
        self.make_store([(3, 8, 8)] * 4)
        self.write_job()
        self.train()
        net = self.read("net.prototxt").replace('weight_filler { type: "xavier" }', "")
        self.write("net.prototxt", net)
        for loading in ("", "solver.net.copy_from('run_iter_3.caffemodel')"):
            lines = ["import caffe", "solver = caffe.get_solver('solver.prototxt')", loading]
            self.write("tune.py", "\n".join([*lines, "solver.step(1)"]))
            log = self.run_program(f"{sys.executable} tune.py").stderr
            self.assertEqual("start at zero" in log, not loading)
