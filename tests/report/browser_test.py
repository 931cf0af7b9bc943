"""Opens reports in headless Chromium, which must log nothing and ask for nothing.

browser_test.py TOOLS_FOLDER SCREENSHOT_FOLDER
"""

import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from playwright.sync_api import sync_playwright

ROOT = Path(__file__).resolve().parents[2]
TOOLS, SCREENSHOTS = (Path(argument).resolve() for argument in sys.argv[1:3])
HOSTILE = "<img src=x onerror=alert(1)></title></svg><script>alert(2)</script>"
DATA = """layer { name: "data" type: "DummyData" top: "data" top: "label" dummy_data_param {
  shape { dim: [2, 3, 224, 224] } shape { dim: 2 }
  data_filler { type: "gaussian" } data_filler {} } }
"""


class Browser(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        net = (ROOT / "examples/imagenet/googlenet_train_test.prototxt").read_text()
        net = DATA + net[net.index("# The trunk") :]
        net = f'name: "{HOSTILE}"\n' + re.sub(
            '"(top-1|conv1/7x7_s2)"',
            f'"{HOSTILE}"',
            net.replace('top: "top-1"', f'top: "{HOSTILE}!"'),
        )
        (cls.folder / "net.prototxt").write_text(net)
        (cls.folder / "solver.prototxt").write_text(
            'net: "net.prototxt" base_lr: 1e-4 lr_policy: "poly" power: 1 max_iter: 6 display: 1 '
            "test_iter: 1 test_interval: 3 snapshot_after_train: false solver_mode: CPU"
        )
        for number in (1, 2):
            with open(cls.folder / f"{number}.log", "w") as log:
                cls.caffe(
                    "train", "--solver=solver.prototxt", f"--report_dir=report{number}", stderr=log
                )
        cls.caffe("plot", "1.log", "2.log")
        playwright = cls.enterClassContext(sync_playwright())
        # Chromium's own requests, such as for updates, lead nowhere.
        cls.browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        cls.addClassCleanup(cls.browser.close)

    @classmethod
    def caffe(cls, *arguments, stderr=None):
        subprocess.run([TOOLS / "caffe", *arguments], cwd=cls.folder, stderr=stderr, check=True)

    def visit(self, name, width=1200, **options):
        """Returns the page, and all that it did beside showing itself."""
        page = self.browser.new_page(viewport={"width": width, "height": 900}, **options)
        self.addCleanup(page.close)
        address = (self.folder / name).as_uri()
        noise = []
        page.on("console", lambda message: noise.append(message.text))
        page.on("pageerror", lambda error: noise.append(error.message))
        page.on("dialog", lambda dialog: (noise.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url == address or noise.append(request.url))
        page.goto(address, wait_until="networkidle")
        return page, noise

    def test_the_pages_are_quiet_and_fit_their_window(self):
        for name in ("report1/report.html", "plot.html"):
            for width, scheme in ((1200, "light"), (400, "dark")):
                with self.subTest(name, width=width):
                    page, noise = self.visit(name, width, color_scheme=scheme)
                    page.screenshot(
                        path=SCREENSHOTS / f"{Path(name).stem}-{width}.png", full_page=True
                    )
                    self.assertEqual(noise, [])
                    self.assertLessEqual(
                        page.evaluate("document.documentElement.scrollWidth"), width
                    )
                    self.assertGreaterEqual(page.locator("polyline").count(), 5)
                    self.assertIn(HOSTILE + "!", page.locator("h2").all_inner_texts())
                    self.assertEqual(page.locator("script, img").count(), 0)

    def test_the_nets_boxes_hold_their_text_and_keep_apart(self):
        page, _ = self.visit("report1/report.html")
        self.assertEqual(page.locator("h1").inner_text(), HOSTILE)
        boxes = page.locator(".box").evaluate_all(
            "boxes => boxes.map(box => [box, box.querySelector('rect')].map("
            "part => (({x, y, width}) => [y, x, x + width])(part.getBBox())))"
        )
        self.assertGreater(len(boxes), 80)
        for whole, frame in boxes:
            self.assertAlmostEqual(whole[2], frame[2], delta=0.5)
        frames = sorted(frame for _, frame in boxes)
        for (row, _, right), (next_row, left, _) in zip(frames, frames[1:], strict=False):
            self.assertTrue(row != next_row or right < left)

    def test_a_noisy_page_would_be_noticed(self):
        (self.folder / "noisy.html").write_text("<img src=absent.png><script>oops</script>")
        noise = " ".join(self.visit("noisy.html")[1])
        self.assertIn("absent.png", noise)
        self.assertIn("oops", noise)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1], verbosity=2)
