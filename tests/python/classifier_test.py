"""Classifier and Detector, on a net of one matrix."""

import sys
from unittest import mock

import caffe
import numpy as np
from caffe import layers as L
from io_test import resized
from workspace import Workspace, softmax

OPTIONS = {"mean": np.array([90, 100, 110]), "raw_scale": 255, "input_scale": 0.01}
OPTIONS["channel_swap"] = (1, 2, 0)


class OneMatrix(Workspace):
    def setUp(self):
        super().setUp()
        random = np.random.default_rng(1)
        self.matrix = random.normal(0, 0.1, (5, 3 * 8 * 8))
        scores = L.InnerProduct(L.Input(shape={"dim": [4, 3, 8, 8]}), num_output=5, bias_term=False)
        net = L.Softmax(scores).to_proto()
        self.write("net.prototxt", str(net))
        net.layer[1].blobs.append(caffe.io.array_to_blobproto(self.matrix))
        self.files = [str(self.folder / name) for name in ("net.prototxt", "net.caffemodel")]
        (self.folder / "net.caffemodel").write_bytes(net.SerializeToString())

        pixels = random.integers(0, 256, (20, 30, 3))
        self.write_image("a.ppm", pixels.transpose(2, 0, 1)[::-1])
        self.image, self.path = pixels / 255, str(self.folder / "a.ppm")

    def scores(self, crops):
        inputs = (np.array(crops)[..., [1, 2, 0]] * 255 - OPTIONS["mean"]) / 100
        return softmax(inputs.transpose(0, 3, 1, 2).reshape(len(crops), -1) @ self.matrix.T)

    def test_the_classifier_scores_the_centre_or_ten_crops(self):
        classifier = caffe.Classifier(*self.files, image_dims=np.array([11, 12]), **OPTIONS)
        self.assertIsInstance(classifier, caffe.Net)
        images = [self.image, self.image[:7, :9]]
        centres, means = [], []
        for image in images:
            whole = resized(image, (11, 12))
            five = [
                whole[y : y + 8, x : x + 8] for y, x in [(1, 2), (0, 0), (0, 4), (3, 0), (3, 4)]
            ]
            scores = self.scores(five + [crop[:, ::-1] for crop in five])
            centres.append(scores[0])
            means.append(scores.mean(0))
        self.assert_close(classifier.predict(images, oversample=False), np.array(centres))
        self.assert_close(classifier.predict(iter(images)), np.array(means))
        self.assertEqual(classifier.predict([]).shape, (0, 5))

    def test_by_default_the_whole_image_is_scored(self):
        scores = caffe.Classifier(*self.files, **OPTIONS).predict([self.image], False)
        self.assert_close(scores, self.scores([resized(self.image, (8, 8))]))

    def test_the_detector_warps_windows(self):
        windows = [(0, 0, 20, 30), np.array([2.0, 3.0, 7.0, 19.0])]
        found = caffe.Detector(*self.files, **OPTIONS).detect_windows(iter([(self.path, windows)]))
        self.assertEqual([each["filename"] for each in found], [self.path] * 2)
        self.assertIs(found[1]["window"], windows[1])
        expected = self.scores(
            [resized(part, (8, 8)) for part in (self.image, self.image[2:7, 3:19])]
        )
        self.assert_close(np.array([each["prediction"] for each in found]), expected)

    def test_context_beyond_the_image_is_the_mean(self):
        detector = caffe.Detector(*self.files, context_pad=2, **OPTIONS)
        # With its context the window spans rows -4 to 12, and columns 6 to 22.
        expected = np.full((8, 8, 3), np.array([110, 90, 100]) / 255)
        expected[2:] = resized(self.image[:12, 6:22], (6, 8))
        self.assert_close(detector.crop(self.image, [0, 10, 7, 17]), expected)

    def test_selective_search_proposes_the_windows(self):
        search = mock.Mock(**{"get_windows.return_value": [[(0, 0, 8, 8)]]})
        with mock.patch.dict(sys.modules, selective_search_ijcv_with_python=search):
            (found,) = caffe.Detector(*self.files, **OPTIONS).detect_selective_search([self.path])
        self.assert_close(found["prediction"], self.scores([self.image[:8, :8]])[0])

    def test_mistakes_are_named(self):
        detector = caffe.Detector(*self.files)
        for words, call in [
            ("cannot crop", lambda: caffe.Classifier(*self.files, (7, 9)).predict([self.image])),
            ("context_pad 4", lambda: detector.configure_crop(4)),
            ("holds no pixel", lambda: detector.crop(self.image, (25, 0, 30, 5))),
            ("ymin, xmin", lambda: detector.crop(self.image, (9, 0, 3, 5))),
        ]:
            with self.subTest(words), self.assertRaisesRegex(ValueError, words):
                call()
