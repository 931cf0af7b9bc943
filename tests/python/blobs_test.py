"""Blobs and diffs behave as in Caffe, whatever a script does in whatever order."""

import os
import threading
from unittest import mock

import caffe
import numpy as np
from sample_layers import python_layer
from workspace import NET, Workspace

SHAPE = (2, 3)


def layer(kind, name, bottoms, top, fields=""):
    blobs = " ".join(f'bottom: "{bottom}"' for bottom in bottoms)
    return f'layer {{ name: "{name}" type: "{kind}" {blobs} top: "{top}" {fields} }}\n'


class PlainNet:
    """A random net that runs as Caffe does: layer by layer, on blobs that keep values."""

    def __init__(self, random):
        self.layers = [("Input", "x", [], "x")]
        self.data = {"x": np.zeros(SHAPE)}
        for index in range(1, random.integers(4, 9)):
            names = list(self.data)
            kind = random.choice(["InnerProduct", "InnerProduct", "Eltwise", "Python", "ReLU"])
            bottoms = [names[-1] if random.random() < 0.7 else str(random.choice(names))]
            if kind == "ReLU" and self.layers[-1][0] == "InnerProduct":
                self.layers.append(("ReLU", f"l{index}", names[-1:], names[-1]))
                continue
            if kind == "Eltwise" and len(names) > 1:
                bottoms = [names[-1], str(random.choice(names[:-1]))]
            elif kind != "Python":
                kind = "InnerProduct"
            self.layers.append((kind, f"l{index}", bottoms, f"l{index}"))
            self.data[f"l{index}"] = np.zeros(SHAPE)
        self.layers.append(("Reduction", "loss", [self.layers[-1][3]], "loss"))
        self.diff = {name: np.zeros(SHAPE) for name in self.data}
        self.weights = {
            name: random.normal(size=(3, 3) if kind == "InnerProduct" else 1)
            for kind, name, _, _ in self.layers
            if kind in ("InnerProduct", "Python")
        }
        self.weight_diffs = {name: np.zeros_like(values) for name, values in self.weights.items()}
        self.seen = {}  # What each Python layer has kept of its bottom.
        self.terms = {}  # By layer and blob, the diffs that Caffe keeps in its Split layers.

    def text(self):
        fields = {
            "Input": "input_param { shape { dim: [2, 3] } }",
            "InnerProduct": "inner_product_param { num_output: 3 bias_term: false }",
            "Reduction": "loss_weight: 0.3 reduction_param { operation: SUMSQ }",
        }
        return "force_backward: true\n" + "".join(
            python_layer("Gain", bottoms[0], top, "1", name=name)
            if kind == "Python"
            else layer(kind, name, bottoms, top, fields.get(kind, ""))
            for kind, name, bottoms, top in self.layers
        )

    def forward(self, first, last):
        for kind, name, bottoms, top in self.layers[first : last + 1]:
            xs = [self.data[bottom] for bottom in bottoms]
            if kind == "InnerProduct":
                self.data[top] = xs[0] @ self.weights[name].T
            elif kind == "Python":
                self.seen[name], self.data[top] = xs[0].copy(), xs[0] * self.weights[name]
            elif kind == "ReLU":
                self.data[top] = xs[0].clip(0)
            elif kind == "Eltwise":
                self.data[top] = xs[0] + xs[1]

    def backward(self, first, last):
        for kind, name, bottoms, top in reversed(self.layers[last : first + 1]):
            dy = self.diff.get(top)
            if kind == "ReLU":
                self.diff[top] = dy * (self.data[top] > 0)
                continue
            for bottom in bottoms:
                term = dy
                if kind == "InnerProduct":
                    self.weight_diffs[name] += dy.T @ self.data[bottom]
                    term = dy @ self.weights[name]
                elif kind == "Python":
                    self.weight_diffs[name] += (dy * self.seen[name]).sum()
                    term = dy * self.weights[name]
                elif kind == "Reduction":
                    term = 0.3 * 2 * self.data[bottom]
                self.terms[name, bottom] = term
                self.diff[bottom] = sum(v for (_, blob), v in self.terms.items() if blob == bottom)

    def settled(self, last):
        """The blobs whose diffs a backward pass down to `last` has not left in a Split layer."""
        takers = [
            bottom for kind, _, bottoms, _ in self.layers if kind != "ReLU" for bottom in bottoms
        ]
        return [name for name in self.data if last == 0 or takers.count(name) < 2]


class Blobs(Workspace):
    def setUp(self):
        super().setUp()
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.folder)

    def net_of(self, text):
        self.write("net.prototxt", text)
        return caffe.Net("net.prototxt", caffe.TRAIN)

    def solver(self):
        self.make_store([(3, 8, 8)] * 9)
        self.write_job(NET)
        return caffe.get_solver("solver.prototxt")

    def test_random_calls_on_random_nets_match_a_plain_net(self):
        caffe.init_log(2)
        self.addCleanup(caffe.init_log, 0)
        for seed in range(150):
            with self.subTest(seed=seed):
                self.play(np.random.default_rng(seed))

    def play(self, random):
        plain = PlainNet(random)
        net, end = self.net_of(plain.text()), len(plain.layers) - 1
        for name, values in plain.weights.items():
            net.params[name][0].data[...] = values
        net.blobs["x"].data[...] = plain.data["x"] = random.normal(size=SHAPE)
        for either in (net, plain):
            getattr(either, "_forward", either.forward)(0, end)
            getattr(either, "_backward", either.backward)(end, 0)
        held, settled = {}, plain.settled(0)
        for _ in range(12):
            low, high = (
                sorted(random.integers(end + 1, size=2)) if random.random() < 0.6 else (0, end)
            )
            name, values = random.choice(list(plain.data)), random.normal(size=SHAPE)
            match random.integers(7):
                case 0:
                    net.forward(start=plain.layers[low][1], end=plain.layers[high][1])
                    plain.forward(low, high)
                case 1:
                    net.backward(start=plain.layers[high][1], end=plain.layers[low][1])
                    plain.backward(high, low)
                    settled = plain.settled(low + end - high)
                case 2:
                    held.get(name, net.blobs[name].data)[0] = plain.data[name][0] = values[0]
                case 3:
                    net.blobs[name].diff[...] = plain.diff[name] = values
                case 4 if plain.weights:
                    name = random.choice(list(plain.weights))
                    net.params[name][0].data[...] *= 1.3
                    plain.weights[name] *= 1.3
                case 5:
                    held[name] = net.blobs[name].data[...]
            pairs = [(array, plain.data[name]) for name, array in held.items()]
            pairs += [
                (net.blobs[n].data, v) for n, v in plain.data.items() if random.random() < 0.3
            ]
            pairs += [(net.blobs[n].diff, plain.diff[n]) for n in settled if random.random() < 0.3]
            pairs += [(net.params[n][0].diff, v) for n, v in plain.weight_diffs.items()]
            while pairs:
                actual, expected = pairs.pop()
                np.testing.assert_allclose(actual, expected, atol=1e-4 * (1 + abs(expected).max()))
            actual = None

    def test_a_constant_of_dummy_data_is_a_placeholder(self):
        net = self.net_of(
            """layer { name: "d" type: "DummyData" top: "x" top: "noise" dummy_data_param {
              shape { dim: 2 } data_filler { value: 3 } data_filler { type: "gaussian" } } }"""
            + layer("Power", "y", ["x"], "y", "power_param { scale: 2 }")
        )
        self.assertEqual((net.inputs, [*net.forward()["y"]]), ([], [6, 6]))
        net.blobs["x"].reshape(3)
        net.blobs["x"].data[...], net.blobs["noise"].data[...] = [1, 2, 3], 50
        for _ in range(2):
            self.assertEqual([*net.forward()["y"]], [2, 4, 6])
            self.assertLess(net.blobs["noise"].data.max(), 50)

    def test_an_input_shows_what_a_layer_makes_of_it_in_place(self):
        net = self.net_of(
            layer("Input", "x", [], "x", "input_param { shape { dim: 1 } }")
            + layer("Power", "p", ["x"], "x", "power_param { scale: 2 }")
        )
        net.blobs["x"].data[...] = 3
        self.assertEqual([net.forward()["x"][0] for _ in range(2)], [6, 12])

    def test_inner_diffs_are_there_after_a_step(self):
        solver = self.solver()
        weights = solver.net.params["fc"][0].data.copy()
        solver.step(1)
        blobs = solver.net.blobs
        chances = np.exp(blobs["fc"].data) / np.exp(blobs["fc"].data).sum(1, keepdims=True)
        slope = (chances - np.eye(3)[blobs["label"].data.astype(int)]) / 4
        self.assert_close(blobs["fc"].diff, slope, 1e-5)
        self.assertTrue(blobs["conv"].diff.any())
        solver.net.params["fc"][0].data[...] = weights
        solver.net.backward(start="fc", end="fc")
        self.assert_close(blobs["conv"].diff.reshape(4, -1), slope @ weights, 1e-5)

    def test_reshape_reaches_all_blobs_of_a_solvers_net(self):
        net = self.solver().net
        net.blobs["data"].reshape(7, 3, 8, 8)
        net.reshape()
        self.assertEqual(
            (net.blobs["conv"].shape, net.blobs["fc"].diff.shape), ((7, 4, 6, 6), (7, 3))
        )
        self.assertEqual(net.forward(start="conv", end="fc")["fc"].shape, (7, 3))
        net.forward()
        self.assertEqual(net.blobs["fc"].shape, (4, 3))

    def test_a_look_at_blobs_and_weights_costs_later_passes_nothing(self):
        net = self.solver().net
        net.forward()
        blobs = [*net.blobs.values(), *(blob for blobs in net.params.values() for blob in blobs)]
        self.assertTrue(all(blob.data.shape == blob.shape for blob in blobs))
        net.forward()
        native = mock.Mock(wraps=net._native())
        net._native.replace(native)
        net.forward()
        self.assertEqual({call[0] for call in native.mock_calls}, {"forward", "loss"})
        self.assertEqual(native.forward.call_args.args[2], ["loss"])

    def test_a_view_outlives_growth_and_its_net(self):
        net = self.net_of(layer("Input", "x", [], "x", "input_param { shape { dim: 2 } }"))
        view = net.blobs["x"].data[1:]
        net.forward(x=[1, 2])
        net.forward(x=np.ones(1 << 20))
        del net
        self.assertEqual([*view], [2])

    def test_all_samples_go_forward_and_backward_in_batches(self):
        net = self.net_of(
            layer("Input", "x", [], "x", "input_param { shape { dim: [2, 1] } }")
            + layer("Power", "y", ["x"], "y", "power_param { power: 2 }")
        )
        x = np.arange(5.0).reshape(5, 1)
        outputs, diffs = net.forward_backward_all(x=x, y=x + 1)
        np.testing.assert_allclose(outputs["y"], x**2, atol=1e-5)
        np.testing.assert_allclose(diffs["x"], 2 * x * (x + 1), atol=1e-5)

    def test_callbacks_see_each_layer_and_may_edit_its_blobs(self):
        net = self.net_of(
            layer("Input", "x", [], "x", "input_param { shape { dim: 1 } }")
            + layer("Power", "a", ["x"], "a", "power_param { scale: 2 }")
            + layer("Power", "b", ["a"], "b", "power_param { scale: 3 }")
        )
        calls = []
        net.before_forward(lambda index: calls.append(index))
        net.after_forward(lambda index: index == 1 and net.blobs["a"].data.__iadd__(1))
        net.before_backward(lambda index: calls.append(-index))
        net.after_backward(lambda index: index == 2 and net.blobs["a"].diff.__iadd__(1))
        self.assertEqual((net.forward(x=[5])["b"][0], net.backward(b=[1])["x"][0]), (33, 8))
        self.assertEqual(calls, [0, 1, 2, -2, -1, 0])

    def test_threads_may_share_a_net(self):
        net = self.net_of(
            layer("Input", "x", [], "x", "input_param { shape { dim: 1 } }")
            + layer("Power", "y", ["x"], "y", "power_param { scale: 0 shift: 1 }")
        )
        sums = []

        def work(size):
            sums.extend(net.forward(x=np.ones(size))["y"].mean() for _ in range(100))

        threads = [threading.Thread(target=work, args=[size]) for size in (10, 1000, 50000)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        self.assertEqual(sums, [1] * 300)
