"""The fillers of the airbench recipe, against NumPy."""

import caffe
import numpy as np
from workspace import MPIRUN, NET, Workspace

FILTERS = 'num_output: 4 kernel_size: 3 weight_filler { type: "xavier" }'
TRANSFORM = "mean_value: 100 std_value: [40, 50, 60]"


class Fillers(Workspace):
    def setUp(self):
        super().setUp()
        _, images = self.make_store([(3, 7, 8)] * 11)
        self.images = (np.array(images, float) - 100) / np.reshape([40, 50, 60], (3, 1, 1))

    def write_filters(self, fields, net=NET):
        frozen = net.replace("convolution_param", "param { lr_mult: 0 } convolution_param")
        self.write_job(frozen.replace(FILTERS, fields), TRANSFORM)

    def blobs_of(self, name):
        net = caffe.proto.caffe_pb2.NetParameter.FromString((self.folder / name).read_bytes())
        blobs = {layer.name: layer.blobs[0] for layer in net.layer if layer.blobs}
        return {name: np.reshape(blob.data, blob.shape.dim) for name, blob in blobs.items()}

    def filters(self, fields, command="caffe train"):
        self.write_filters(fields)
        self.run_program(f"{command} --solver=solver.prototxt")
        return self.blobs_of("run_iter_3.caffemodel")["conv"]

    def test_identity_passes_each_channel_on_and_leaves_the_rest_random(self):
        filler = 'kernel_size: [3, 5] pad: [1, 2] weight_filler { type: "identity" }'
        rest = self.filters(f"num_output: 40 {filler}")[3:]
        self.assertLessEqual(np.abs(rest).max(), 45**-0.5)
        self.assertAlmostEqual(rest.var() * 3 * 45, 1, delta=0.1)
        for fields, outputs, inputs in [
            ("num_output: 40", [0, 1, 2], [0, 1, 2]),
            ("num_output: 2", [0, 1], [0, 1]),
            ("num_output: 6 group: 3", [0, 2, 4], [0, 1, 2]),
        ]:
            with self.subTest(fields):
                weights = self.filters(f"{fields} {filler}")
                passed = np.zeros((len(outputs), *weights.shape[1:]))
                passed[range(len(outputs)), np.mod(inputs, weights.shape[1]), 1, 2] = 1
                np.testing.assert_array_equal(weights[outputs], passed)

    def test_whitening_scales_the_eigenvectors_of_the_patches(self):
        for fields, filler, count, eps, window, step in [
            ("num_output: 24 kernel_size: 2", "", 11, 5e-4, (2, 2), 1),
            (
                "num_output: 10 kernel_size: [2, 3] dilation: 2",
                "samples: 6 eps: 1",
                6,
                1,
                (3, 5),
                2,
            ),
        ]:
            with self.subTest(fields):
                weights = self.filters(f'{fields} weight_filler {{ type: "whitening" {filler} }}')
                windows = np.lib.stride_tricks.sliding_window_view(
                    self.images[:count], (3, *window), axis=(1, 2, 3)
                )
                patches = windows[..., ::step, ::step].reshape(-1, weights[0].size)
                values, vectors = np.linalg.eigh(patches.T @ patches / len(patches))
                ours, negatives = np.split(weights.reshape(len(weights), -1), 2)
                expected = (vectors / np.sqrt(values + eps)).T[::-1][: len(ours)]
                signs = np.sign((ours * expected).sum(axis=1, keepdims=True))
                self.assert_close(ours, signs * expected)
                np.testing.assert_array_equal(negatives, -ours)

    def test_whitening_consumes_no_data_and_is_the_same_on_two_ranks(self):
        fields = 'num_output: 24 kernel_size: 2 weight_filler { type: "whitening" }'
        flags = "--global_batch=8 --reproducible"
        self.filters(fields, f"caffe train {flags} --set='snapshot: 1'")
        alone = self.blobs_of("run_iter_3.caffemodel")
        resume = f"caffe train {flags} --solver=solver.prototxt --snapshot=run_iter_1.solverstate"
        self.assertNotIn("whitens", self.run_program(resume).stderr)
        self.filters(fields, f"{MPIRUN} caffe train {flags}")
        np.testing.assert_equal(self.blobs_of("run_iter_3.caffemodel"), alone)

        # A run that is given the same filters trains on the same batches.
        given = caffe.proto.caffe_pb2.NetParameter.FromString(
            (self.folder / "run_iter_3.caffemodel").read_bytes()
        )
        del given.layer[[layer.name for layer in given.layer].index("conv") + 1 :]
        given.layer[-1].blobs[1].data[:] = [0] * 24
        (self.folder / "given.caffemodel").write_bytes(given.SerializeToString())
        self.assertNotIn("whitens", self.train(f"{flags} --weights=given.caffemodel"))
        np.testing.assert_equal(self.blobs_of("run_iter_3.caffemodel"), alone)

    def test_refuses_what_it_cannot_fill(self):
        train = "caffe train --solver=solver.prototxt"
        for fields, filler, part in [
            ("num_output: 26", "", "at most 24"),
            ("num_output: 5", "", "an even num_output"),
            ("num_output: 6 group: 3", "", "without groups"),
            ("num_output: 6", "eps: 0", "eps"),
            ("num_output: 6", "samples: 0", "samples"),
        ]:
            with self.subTest(part):
                self.write_filters(
                    f'{fields} kernel_size: 2 weight_filler {{ type: "whitening" {filler} }}'
                )
                self.assert_refused(train, "net.prototxt:5", part)
        gain = (
            'layer { name: "first" type: "Scale" bottom: "data" top: "data" } layer { name: "conv"'
        )
        self.write_filters(
            'num_output: 6 kernel_size: 2 weight_filler { type: "whitening" }',
            NET.replace('layer { name: "conv"', gain),
        )
        self.assert_refused(train, 'layer "first", which has weights')
        self.write_job(NET.replace('"xavier"', '"identity"'))
        self.assert_refused(train, '"fc"', "only the weights of a Convolution")
