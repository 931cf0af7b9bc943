"""The step-time model against values that are worked out by hand."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parents[2] / "scripts"
sys.dont_write_bytecode = True
sys.path.insert(0, str(SCRIPTS))
from predict_step import Network, read_profile, step_time, sum_time  # noqa: E402

# 940,000 bytes take 80 ms.
NETWORK = Network(bits_per_second=100e6, latency=1e-3)
# The update moves 6 x 1,410,000 bytes in 1 ms.
LOG = """\
I0102 03:04:05.1 7 timing.cc:1] Measured peak: 100.0 GFLOP/s, 8.46 GB/s
I0102 03:04:05.1 7 timing.cc:2] Bucket 0: 940000 bytes, ready at 50.000 ms, after ip1
I0102 03:04:05.1 7 timing.cc:2] Bucket 1: 235000 bytes, ready at 60.000 ms, after conv2
I0102 03:04:05.1 7 timing.cc:2] Bucket 2: 235000 bytes, ready at 190.000 ms, after conv1
I0102 03:04:05.1 7 timing.cc:3] Average Forward-Backward: 200 ms.
"""


def run_on(log, *flags):
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(log)
        file.flush()
        command = [sys.executable, SCRIPTS / "predict_step.py", file.name, *flags]
        return subprocess.run(command, capture_output=True, text=True)


class PredictStep(unittest.TestCase):
    def test_takes_the_quickest_way_to_add(self):
        for why, size, hosts, ms in [
            ("nothing to add", 940_000, 1, 0),
            ("one exchange", 94_000, 2, 1 + 8),
            ("small: three rounds of the whole", 940, 8, 3 * (1 + 0.08)),
            ("small, with a handover", 940, 9, 5 * (1 + 0.08)),
            ("halving and doubling", 940_000, 8, 6 + 2 * (40 + 20 + 10)),
            ("a ring, which needs no handover", 470_000, 5, 8 * (1 + 8)),
            ("large: always a ring", 940_000, 4, 6 * (1 + 20)),
        ]:
            with self.subTest(why):
                self.assertAlmostEqual(sum_time(size, hosts, NETWORK), ms / 1e3)

    def test_queues_buckets_behind_backward_and_each_other(self):
        profile = read_profile(LOG)
        self.assertAlmostEqual(step_time(profile, 1, NETWORK), 0.201)
        # The buckets are done at 132, 153 and 211 ms; on four hosts at 176, 210 and 244 ms.
        self.assertAlmostEqual(step_time(profile, 2, NETWORK), 0.212)
        self.assertAlmostEqual(step_time(profile, 4, NETWORK), 0.245)
        self.assertAlmostEqual(step_time(profile, 2, NETWORK, iter_size=3), 0.612)
        self.assertAlmostEqual(step_time(profile.faster(10), 2, NETWORK), 0.1291)
        self.assertAlmostEqual(step_time(profile, 2, Network(1e9, 1e-3)), 0.201)

    def test_prints_the_curve(self):
        rows = run_on(LOG, "--bandwidth=100Mbit", "--latency=1ms").stdout.splitlines()
        self.assertEqual(rows[2].split(), ["2", "212.0", "11.0", "95%", "1.9"])
        self.assertEqual(rows[-1].split()[0], "1024")

    def test_refuses_bad_input(self):
        for log, flags, message in [
            ("", [], "holds 0 whole runs"),
            (LOG + LOG, [], "holds 2 whole runs"),
            (LOG.replace("Bucket 1", ""), [], "lines are missing"),
            (LOG, ["--bandwidth=100"], "one of the units mbit, gbit"),
            (LOG, ["--bandwidth=0gbit"], "not a positive number"),
            (LOG, ["--hosts=2,0"], "not a positive whole number"),
        ]:
            with self.subTest(message):
                result = run_on(log, "--bandwidth=1gbit", *flags)
                self.assertNotEqual(result.returncode, 0)
                self.assertIn(message, result.stderr)
                self.assertNotIn("Traceback", result.stderr)


if __name__ == "__main__":
    unittest.main()
