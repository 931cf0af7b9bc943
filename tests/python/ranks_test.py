"""Scripts and Python layers on several ranks."""

import sys

import numpy as np
from layers_test import INPUT, Layers, line_net, trained_by_hand
from sample_layers import python_layer, record
from workspace import MPIRUN

HEAD = """import caffe, numpy as np, sys
from layers_test import weights_of
solver = caffe.get_solver("solver.prototxt", set=sys.argv[1])
net, rank = solver.net, caffe.rank()
def keep(values): np.save(str(rank), values)
"""


class Ranks(Layers):
    def run_script(self, script, status=0, fields="", mpirun=MPIRUN):
        self.write("script.py", HEAD + script)
        return self.run_program(f"{mpirun} {sys.executable} script.py '{fields}'", status).stderr

    def kept(self):
        np.testing.assert_array_equal(np.load("0.npy"), np.load("1.npy"))
        return np.load("0.npy")

    def test_a_layer_that_knows_its_rank_trains_as_iter_size_two(self):
        self.run_script("solver.solve(); keep(weights_of(net))")
        self.assert_close(self.kept(), trained_by_hand(5, 2), 1e-5)
        self.run_program(f"{MPIRUN} caffe train --solver=solver.prototxt")
        self.assert_close(self.snapshot(), trained_by_hand(5, 2), 1e-5)

    def test_steps_by_hand_add_the_gradients_of_all_ranks(self):
        self.run_script(
            "for _ in range(5):\n"
            "    net.clear_param_diffs(), net.forward(), net.backward(), solver.apply_update()\n"
            "keep(weights_of(net))"
        )
        self.assert_close(self.kept(), trained_by_hand(5, 2), 1e-5)

    def test_generators_that_a_layer_seeds_alike_go_apart(self):
        self.write("net.prototxt", line_net("seeded"))
        self.run_script("solver.step(9); keep(net.blobs['x'].data)")
        first = np.load("1.npy")
        self.assertFalse(np.array_equal(np.load("0.npy"), first))
        self.run_script("solver.step(9); keep(net.blobs['x'].data)")
        np.testing.assert_array_equal(np.load("1.npy"), first)

    def test_identical_batches_are_refused(self):
        other_source = (
            'layer { name: "d" type: "DummyData" top: "d" dummy_data_param { shape {} } }'
        )
        for net in (line_net("in order"), line_net("own generator") + other_source):
            self.write("net.prototxt", net)
            command = f"{MPIRUN} caffe train --solver=solver.prototxt"
            self.assert_refused(command, 'layer "Records"', "all 2 ranks the same batches")
        self.assertIn("the same batches", self.run_script("solver.step(2)", 1))

    def test_a_constant_beside_the_records_is_no_identical_batch(self):
        self.write("net.prototxt", line_net() + python_layer("Placeholder", "", "constant"))
        self.run_script("solver.step(10)")

    def test_a_test_pass_and_a_mean_agree_on_all_ranks(self):
        errors = [0.75 * x.sum(1) - target.ravel() for x, target in map(record, range(6))]
        losses = np.square(errors).reshape(2, -1).mean(1) / 2
        for order in ("in order", "by rank"):
            self.write("net.prototxt", line_net(order))
            self.run_script(
                "losses = [solver.test()['loss'][0] for _ in range(2)]\n"
                "means = caffe.mean_over_ranks(rank), *caffe.mean_over_ranks([1, 4 * rank])\n"
                "keep([*losses, *means])",
                fields="test_iter: 3 test_interval: 100",
            )
            self.assert_close(self.kept(), [*losses, 0.5, 1, 2], 1e-5)

    def test_a_layer_with_bottoms_leaves_the_scripts_generators_alike(self):
        self.write("other.prototxt", INPUT + python_layer("Gain", "x", "y", "2"))
        self.run_script(
            "np.random.seed(0); caffe.Net('other.prototxt', caffe.TRAIN); keep(np.random.rand(3))"
        )
        np.testing.assert_array_equal(self.kept(), np.random.RandomState(0).rand(3))

    def test_edits_of_any_rank_reach_all(self):
        self.run_script(
            "net.params['line'][rank].data[...] = 7 + rank\n"
            "net.params['Gain'][0].data[...] = 3\n"
            "solver.snapshot(); keep(weights_of(net))"
        )
        self.assertEqual([*self.kept()], [7, 7, 7, 8, 3])

    def test_edits_that_disagree_are_refused(self):
        log = self.run_script("net.params['line'][1].data[...] = 1 + rank; solver.step(1)", 1)
        self.assertIn(
            'ranks 0 and 1 have written different weights into blob 1 of layer "line"', log
        )
        log = self.run_script("solver.param.base_lr = 1 + rank; solver.step(1)", 1)
        self.assertIn("at base_lr 1, while rank 1 has called step(1) at base_lr 2", log)

    def test_the_callbacks_of_one_rank_count_for_all(self):
        self.run_script(
            "def freeze(): net.params['line'][0].diff[...] = 0\n"
            "def set_bias(): net.params['line'][1].data[...] = 4\n"
            "if rank == 1: solver.add_callback(set_bias, freeze)\n"
            "solver.step(2); keep(weights_of(net))",
            fields="base_lr: 0.001",
        )
        self.assertEqual([*self.kept()[:3]], [0.5] * 3)
        self.assertAlmostEqual(self.kept()[3], 4, delta=0.1)

    def test_a_call_of_one_rank_is_named(self):
        log = self.run_script("if rank == 1: net.forward()", 1)
        self.assertIn("only rank 1 has called forward, while rank 0 has come to its end", log)
        log = self.run_script("if rank == 0: solver.snapshot()\nsolver.step(1)", 1)
        self.assertIn("only rank 0 has called snapshot, while rank 1 has called step(1)", log)

    def test_an_exception_of_a_layer_reaches_all_ranks(self):
        self.write("net.prototxt", line_net(middle=python_layer("Trouble", "y", "y", "fail")))
        self.run_script(
            "try: solver.step(5)\n"
            "except Exception as error: keep([type(error).__name__, str(error)])"
        )
        self.assertEqual([*np.load("1.npy")], ["LookupError", "no such record"])
        kind, message = np.load("0.npy")
        self.assertEqual(kind, "Error")
        self.assertRegex(message, r'(?s)rank 1: .*"Trouble".*in fail.*LookupError: no such record')

    def test_ranks_that_share_the_update_keep_edits_and_steps_by_hand(self):
        wide = """
            layer { name: "wide" type: "InnerProduct" bottom: "x" top: "wide"
              inner_product_param { num_output: 70000 weight_filler { type: "xavier" } } }
            layer { name: "pull" type: "Reduction" bottom: "wide" top: "pull" loss_weight: 1
              reduction_param { operation: SUMSQ } }"""
        self.write("net.prototxt", line_net() + wide)
        script = (
            "held = net.params['wide'][0].data\n"
            "solver.step(2)\n"
            "if rank == 2: held[::2] = 0.5\n"
            "net.clear_param_diffs(), net.forward(), net.backward(), solver.apply_update()\n"
            "solver.snapshot(); solver.step(1); solver.restore('run_iter_3.solverstate')\n"
            "solver.step(2); keep(solver.net.params['wide'][0].data)"
        )
        weights = []
        for diff in ("true", "false"):  # With snapshot_diff, each rank makes the whole update.
            fields = f'type: "LAMB" base_lr: 0.01 random_seed: 1 snapshot_diff: {diff}'
            log = self.run_script(script, fields=fields, mpirun=MPIRUN.replace("-n 2", "-n 4"))
            self.assertEqual("share the update" in log, diff == "false")
            weights.append(self.kept())
        np.testing.assert_array_equal(*weights)
        np.testing.assert_allclose(weights[1][::2], 0.5, atol=0.1)
