"""Runs the commands of docs/guide/first-model.md, on images of bars in several directions."""

import re
import sys
from pathlib import Path

import numpy as np
import onnx
from workspace import ROOT, Workspace

DIRECTIONS = {"across": (1, 0), "down": (0, 1), "slanted": (1, 1)}


class Tutorial(Workspace):
    def draw(self, name, direction, random):
        rows, columns = np.indices(random.integers(30, 50, 2))
        wave = np.sin((rows * direction[0] + columns * direction[1]) * 0.7 + random.uniform(0, 6))
        self.write_image(
            name,
            128 + wave * random.uniform(30, 90, (3, 1, 1)) + random.uniform(-30, 30, wave.shape),
        )

    def test_leads_from_a_folder_of_images_to_onnx(self):
        random = np.random.default_rng(1)
        for part, count in (("train", 60), ("val", 17)):
            for kind, direction in DIRECTIONS.items():
                for number in range(count):
                    self.draw(f"photos/{part}/{kind}/{number}.jpg", direction, random)
        self.draw("new.jpg", DIRECTIONS["down"], random)
        page = (ROOT / "docs/guide/first-model.md").read_text()
        blocks = re.findall(r"```sh\n(.*?)```", page, re.S)
        # The first says where Doppio is. Fewer iterations will do for these images.
        script = "".join(blocks[1:]).replace("caffe train", "caffe train --set='max_iter: 200'")
        self.write("tutorial.sh", re.sub(r"_iter_\d+", "_iter_200", script))
        python = Path(sys.executable).parent
        output = self.run_program(
            f"bash -c 'PATH={python}:$PATH DOPPIO={ROOT} bash -eu tutorial.sh'"
        ).stdout

        self.assertGreater(float(re.search(r"all samples +51 +(\S+)", output)[1]), 0.9)
        self.assertRegex(output, r"new.jpg\n  \S+  down\n")
        self.assertIn("<h2>accuracy</h2>", self.read("report/report.html"))
        onnx.checker.check_model(self.folder / "model.onnx", full_check=True)
