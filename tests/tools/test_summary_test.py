"""Runs scripts/test/summary.py on what CTest writes about a few stub tests."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SUMMARY = Path(__file__).resolve().parents[2] / "scripts/test/summary.py"
GOOGLETEST_SKIP = "echo a.cc:3: Skipped; echo no bfloat16 here; echo '[  SKIPPED ] A.B (0 ms)'"
UNITTEST_SKIP = "echo \"test_a (m.C) ... skipped 'no launcher'\""


def summarize(scripts, allowed):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "allowed").write_text(f"# A comment.\n\n{allowed}\n")
        (folder / "CTestTestfile.cmake").write_text(
            "".join(
                f"add_test({test} /bin/sh -c [=[{script}\n]=])\n"
                f"set_tests_properties({test} PROPERTIES SKIP_RETURN_CODE 77)\n"
                for test, script in scripts.items()
            )
        )
        subprocess.run(["ctest", "--output-junit", "results.xml"], cwd=folder, capture_output=True)
        command = [sys.executable, SUMMARY, "--allowed=allowed", "results.xml"]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        return result.returncode, result.stdout


class Summary(unittest.TestCase):
    def test_lists_allowed_skips_inside_tests_that_pass(self):
        scripts = {"A": GOOGLETEST_SKIP, "B": UNITTEST_SKIP, "C": "true"}
        self.assertEqual(
            summarize(scripts, "no bfloat16\nno launcher"),
            (0, "skipped A: no bfloat16 here\nskipped B: no launcher\n"),
        )

    def test_refuses_any_other_skip(self):
        for script in (GOOGLETEST_SKIP, UNITTEST_SKIP, "exit 77"):
            status, output = summarize({"A": script}, "something else")
            self.assertEqual(status, 1, script)
            self.assertIn("error: skipped A: ", output)

    def test_repeats_a_failure_that_lies_far_from_the_end(self):
        script = "seq 500; echo a.cc:7: Failure; echo the cause; seq 500; exit 1"
        status, output = summarize({"A": script}, "")
        self.assertEqual(status, 1)
        self.assertIn("a.cc:7: Failure\nthe cause\n", output)
        self.assertLess(len(output.splitlines()), 250)


if __name__ == "__main__":
    unittest.main()
