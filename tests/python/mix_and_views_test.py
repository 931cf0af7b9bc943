"""Whole jobs with Mix, StochasticDepth, soft targets and Views."""

import numpy as np
import onnxruntime
from workspace import MODEL, MPIRUN, NET, Workspace, softmax

MIX = """layer { name: "mix" type: "Mix" include { phase: TRAIN }
  bottom: "data" bottom: "label" top: "data" top: "label"
  mix_param { num_classes: 3 mixup_alpha: 0.8 cutmix_alpha: 1 } }
"""
DROP = 'layer { name: "drop" type: "StochasticDepth" bottom: "conv" top: "conv" }\n'
VIEWS = """layer { name: "views" type: "Views" bottom: "data" top: "views" top: "weights"
  views_param { mirror: true shift { weight: 2 } shift { x: 1 y: -2 } } }
"""
MERGE = 'layer { name: "merge" type: "MergeViews" bottom: "fc" bottom: "weights" top: "fc" }\n'


def net_with(**layers_before):
    net = NET
    for name, layers in layers_before.items():
        start = f'layer {{ name: "{name}"'
        net = net.replace(start, layers + start)
    return net


class MixAndViews(Workspace):
    def test_mixing_gives_the_same_bits_on_any_ranks_and_after_resuming(self):
        self.make_store([(3, 8, 8)] * 11)
        self.write_job(net_with(conv=MIX, fc=DROP))

        def weights(prefix, launcher="", flags="", iterations=3):
            self.run_program(
                f"{launcher} caffe train --solver=solver.prototxt --reproducible --global_batch=8 "
                f"""--set='snapshot_prefix: "{prefix}" max_iter: {iterations}' {flags}"""
            )
            return (self.folder / f"{prefix}_iter_{iterations}.caffemodel").read_bytes()

        expected = weights("run")
        weights("cut", iterations=1)
        self.assertEqual(weights("cut", MPIRUN, "--snapshot=cut_iter_1.solverstate"), expected)
        self.run_program(f"caffe export {MODEL} --output=deploy.prototxt")
        self.assertNotRegex(self.read("deploy.prototxt"), "Mix|StochasticDepth")
        self.assertIn(b"fox", expected)  # The classes' names, which the labels have brought.
        for layers in ({"conv": MIX}, {"fc": DROP}):
            self.write_job(net_with(**layers))
            self.assertNotEqual(weights(next(iter(layers))), expected)

    def test_too_few_classes_are_refused_before_training(self):
        self.make_store([(3, 8, 8)] * 4)
        self.write_job(net_with(conv=MIX).replace("num_classes: 3", "num_classes: 2"))
        self.assert_refused("caffe check --solver=solver.prototxt", '"fc" is 4x3')
        self.write_job(self.read("net.prototxt").replace("num_output: 3", "num_output: 2"))
        self.assert_refused("caffe check --solver=solver.prototxt", '"mix"', "labels from 0 to 2")

    def test_a_batch_of_one_gets_a_notice(self):
        self.make_store([(3, 8, 8)] * 4)
        for size in (1, 2):
            self.write_job(net_with(conv=MIX).replace("batch_size: 4", f"batch_size: {size}"))
            self.assertEqual("mix_param has no effect" in self.train(), size == 1)

    def test_the_confusion_matrix_takes_the_likeliest_target(self):
        self.make_store([(3, 8, 8)] * 6)
        self.write_job()
        self.train()
        soften = 'layer { name: "soft" type: "Softmax" bottom: "fc" top: "soft" }\n'
        self.write_job(net_with(loss=soften).replace('bottom: "label"', 'bottom: "soft"'))
        self.run_program(f"caffe test {MODEL} --iterations=all --confusion=matrix.csv")
        rows = self.read("matrix.csv").splitlines()[1:]
        matrix = np.loadtxt(rows, delimiter=",", usecols=(1, 2, 3))
        counts = np.bincount(self.features("fc").argmax(axis=1), minlength=3)
        np.testing.assert_array_equal(matrix, np.diag(counts))

    def test_views_average_the_scores_of_moved_images(self):
        _, images = self.make_store([(3, 8, 7)] * 5)
        images = np.stack(images)
        self.write_job()
        self.train()

        def exported(flags):
            self.run_program(f"caffe export {MODEL} --output=net.onnx {flags}")
            runtime = onnxruntime.InferenceSession(self.folder / "net.onnx")
            return lambda x: runtime.run(None, {"data": np.ascontiguousarray(x)})[0]

        scores = exported("--outputs=fc")
        moved = np.pad(images, [(0, 0), (0, 0), (0, 2), (1, 0)], "reflect")[:, :, 2:, :-1]
        expected = sum(
            weight * (scores(view) + scores(view[..., ::-1])) / 6
            for weight, view in ((2, images), (1, moved))
        )
        net = net_with(conv=VIEWS, loss=MERGE)
        self.write_job(net.replace('bottom: "data" top: "conv"', 'bottom: "views" top: "conv"'))
        self.assert_close(self.features("fc"), expected)
        self.assert_close(exported("")(images), softmax(expected))
