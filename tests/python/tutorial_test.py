"""Runs the commands of docs/guide/first-model.md, on images of bars in several directions."""

import re

import numpy as np
import onnx
from onnx_models import classifier
from workspace import ROOT, Workspace

DIRECTIONS = {"across": (1, 0), "down": (0, 1), "slanted": (1, 1)}


class Tutorial(Workspace):
    def draw(self, name, direction, random):
        rows, columns = np.indices(random.integers(30, 50, 2))
        wave = np.sin((rows * direction[0] + columns * direction[1]) * 0.7 + random.uniform(0, 6))
        self.write_image(
            name,
            128 + wave * random.uniform(60, 90, (3, 1, 1)) + random.uniform(-30, 30, wave.shape),
        )

    def test_leads_from_a_folder_of_images_to_onnx(self):
        random = np.random.default_rng(1)
        for kind, direction in DIRECTIONS.items():
            for number in range(80):
                self.draw(f"photos/{kind}/{number}.jpg", direction, random)
        self.draw("new.jpg", DIRECTIONS["down"], random)
        onnx.save(classifier(), self.folder / "small.onnx")
        page = (ROOT / "docs/guide/first-model.md").read_text()
        # The first block says where Doppio is. A small net will do, and needs no download.
        script = "".join(re.findall(r"```sh\n(.*?)```", page, re.S)[1:])
        script = script.replace("caffe train", "caffe train --set='random_seed: 1'")
        self.write("tutorial.sh", script.replace("--from=resnet18", "--from=small.onnx"))
        output = self.run_program("bash -eu tutorial.sh").stdout

        self.assertGreater(float(re.search(r"all samples +48 +(\S+)", output)[1]), 0.9)
        self.assertRegex(output, r"new.jpg\n  \S+  down\n")
        self.assertIn("<h2>accuracy</h2>", self.read("job/report/report.html"))
        onnx.checker.check_model(self.folder / "model.onnx", full_check=True)
