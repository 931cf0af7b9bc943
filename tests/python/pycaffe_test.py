"""pycaffe_tour.py prints with our package what it prints with BVLC Caffe 1.0.

pycaffe_tour.txt was recorded from that. PYCAFFE_PYTHON names a Python with which to ask it again.
That Python runs with -E, or it would find our own `caffe` through PYTHONPATH.
"""

import os
import sys
import unittest
from pathlib import Path

import numpy as np
from workspace import MODEL, ROOT, Workspace, softmax

TOUR = Path(__file__).with_name("pycaffe_tour.py")
IN_CAFFE = """import caffe, numpy as np
net = caffe.Net("deploy.prototxt", caffe.TEST, weights="deploy.caffemodel")
np.save("prob", net.forward(data=np.load("image.npy"))["prob"])"""
IN_OPENCV = """import cv2, numpy as np
net = cv2.dnn.readNetFromCaffe("deploy.prototxt", "deploy.caffemodel")
net.setInput(np.load("image.npy"))
np.save("prob", net.forward())"""


class Tour(Workspace):
    def assert_same_numbers(self, actual, expected):
        """To the last digit, where rounding may differ by one."""
        self.assertGreater(len(expected.splitlines()), 50)
        for ours, theirs in zip(actual.splitlines(), expected.splitlines(), strict=True):
            for word, other in zip(ours.split(), theirs.split(), strict=True):
                if word != other:
                    self.assertAlmostEqual(
                        float(word), float(other), delta=1.5e-4, msg=f"{ours} | {theirs}"
                    )

    def test_prints_the_recorded_numbers(self):
        ours = self.run_program(f"{sys.executable} {TOUR}").stdout
        self.assert_same_numbers(ours, TOUR.with_suffix(".txt").read_text())

    @unittest.skipUnless("PYCAFFE_PYTHON" in os.environ, "PYCAFFE_PYTHON is not set")
    def test_prints_what_pycaffe_does(self):
        ours = self.run_program(f"{sys.executable} {TOUR}").stdout
        self.start_afresh()
        self.write("tour.py", TOUR.read_text().replace("import doppio as caffe", "import caffe"))
        self.assert_same_numbers(
            ours, self.run_program(f"{os.environ['PYCAFFE_PYTHON']} -E tour.py").stdout
        )

    @unittest.skipUnless("PYCAFFE_PYTHON" in os.environ, "PYCAFFE_PYTHON is not set")
    def test_pycaffe_and_opencv_run_an_exported_prototxt(self):
        _, images = self.make_store([(3, 8, 8)] * 4)
        np.save(self.folder / "image", images[0][None, :, 1:7, 1:7])
        self.run_program("compute_image_mean store mean")
        self.write_job(transform='mean_file: "mean" scale: 0.01 crop_size: 6')
        self.train()
        self.write("caffes.py", IN_CAFFE)
        self.write("opencvs.py", IN_OPENCV)
        venv = self.run_program(f"{ROOT}/scripts/venv/prepare.sh interop").stdout.strip()
        opencv = f"{venv}/bin/python"
        for flags in ("", "--fold_batch_norm"):
            self.run_program(f"caffe export {MODEL} --output=deploy.prototxt {flags}")
            for command in (f"{os.environ['PYCAFFE_PYTHON']} -E caffes.py", f"{opencv} opencvs.py"):
                self.run_program(command)
                self.assert_close(
                    np.load(self.folder / "prob.npy"), softmax(self.features("fc")[:1])
                )
                (self.folder / "prob.npy").unlink()
