"""What the report says of a classifier, against the scores that extract_features gives."""

import base64
import csv
import io
import re

import numpy as np
from PIL import Image
from workspace import CLASSES, MPIRUN, NET, Workspace

# A loss that is displayed after the last snapshot would move BatchNorm's sums before the last test.
TESTS = "--set='test_iter: 10 test_interval: 1 display: 2'"
PICTURE = r'base64,([^"]*)"><b>(.*?)</b> taken for <b>(.*?)</b>'


class Report(Workspace):
    def page(self, flags=TESTS, launcher=""):
        self.run_program(f"{launcher} caffe train --solver=solver.prototxt --report_dir=r {flags}")
        return self.read("r/report.html")

    def test_shows_the_matrix_and_the_worst_mistakes_of_the_last_test(self):
        _, images = self.make_store([(3, 8, 9)] * 40)
        for launcher, transform, flags in [
            ("", "", TESTS),
            (MPIRUN, "channel_order: RGB", "--set='test_interval: 1 test_state {}'"),  # Whole set.
        ]:
            with self.subTest(launcher):
                net = NET.replace("batch_size: 4", f"batch_size: {7 if launcher else 4}")
                self.write_job(net, f"scale: 0.01 mean_value: 128 {transform}")
                page = self.page(flags, launcher)
                scores, labels = self.features("fc"), self.features("label").astype(int).ravel()
                choices = scores.argmax(axis=1)
                matrix = np.zeros((3, 3), int)
                np.add.at(matrix, (labels, choices), 1)
                table = re.search('class="matrix">(.*?)</table>', page)[1]
                cells = re.findall(r"<td[^>]*>(\d*)", table)
                self.assertEqual([int(cell or 0) for cell in cells], matrix.ravel().tolist())
                self.assertIn("confusion at iteration 3", page)

                worst = np.argsort(scores[range(40), labels] - scores.max(axis=1))[:15]
                for index, (png, *names) in zip(worst, re.findall(PICTURE, page), strict=True):
                    self.assertEqual(names, [CLASSES[labels[index]], CLASSES[choices[index]]])
                    picture = Image.open(io.BytesIO(base64.b64decode(png, validate=True)))
                    np.testing.assert_array_equal(picture, images[index][::-1].transpose(1, 2, 0))

    def test_shows_a_large_image_small_and_only_once(self):
        self.make_store([(1, 100, 200)] * 6)
        self.write_job()
        page = self.page("--set='test_iter: 10 test_interval: 1 base_lr: 0'")
        pictures = [png for png, *_ in re.findall(PICTURE, page)]
        self.assertEqual(len(pictures), len(set(pictures)))
        self.assertEqual(Image.open(io.BytesIO(base64.b64decode(pictures[0]))).size, (96, 48))

    def test_lists_the_errors_of_many_classes_and_keeps_their_names_as_text(self):
        self.make_store([(3, 8, 8)] * 40, classes=[f"<x{number}" for number in range(25)])
        self.write_job(NET.replace("num_output: 3", "num_output: 25"))
        page = self.page()
        self.assertRegex(page, r"among 25 classes.*<td>&#60;x\d+<td>&#60;x\d+<td>\d of \d")
        self.assertNotIn("<x", page)

    def test_marks_the_best_scores(self):
        self.make_store([(3, 8, 8)] * 40)
        self.write_job()
        page = self.page("--set='test_iter: 3 test_interval: 1 max_iter: 9'")
        rows = list(csv.DictReader(self.read("r/metrics.csv").splitlines()))
        for column, best in [("test/accuracy", max), ("test/loss", min)]:
            row = best(rows, key=lambda row, column=column: float(row[column]))
            self.assertIn(f"best <b>{float(row[column]):.4g}</b> at {row['iteration']}<", page)
        self.assertEqual(page.count('class="best"'), 2)
        self.assertIn("<th>best test accuracy", page)

    def test_changes_nothing_in_training_and_suits_a_net_without_classes(self):
        self.make_store([(3, 8, 8)] * 40)
        self.write_job()
        self.page()
        reported = (self.folder / "run_iter_3.caffemodel").read_bytes()
        self.train(TESTS)
        self.assertEqual((self.folder / "run_iter_3.caffemodel").read_bytes(), reported)
        regression = NET.replace("num_output: 3", "num_output: 1").split('layer { name: "acc')[0]
        self.write_job(regression.replace("SoftmaxWithLoss", "EuclideanLoss"))
        self.assertNotIn("confusion", self.page())
