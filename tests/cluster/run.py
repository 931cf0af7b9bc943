#!/usr/bin/env python3
"""Runs the tests that start real launchers on a cluster of namespaces.

A test is skipped if its launcher is absent or namespaces cannot be made. The status is 77 if all
were; with DOPPIO_NO_SKIP=1, a skip is a failure.
"""

import argparse
import os
import sys
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
SKIPPED = 77


def cases_in(suite):
    for test in suite:
        yield from cases_in(test) if isinstance(test, unittest.TestSuite) else [test]


def name_of(case):
    """Such as Hydra.two_hosts."""
    _, group, method = case.id().rsplit(".", 2)
    return f"{group}.{method.removeprefix('test_')}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="a class, or CLASS.CASE; by default all")
    parser.add_argument("--tools", type=Path, default=ROOT / "build/tools", help="caffe's folder")
    parser.add_argument("--quick", action="store_true", help="leave out the cases marked slow")
    parser.add_argument("--list", action="store_true", help="only print the names")
    arguments = parser.parse_args()

    os.environ["DOPPIO_TOOLS"] = str(arguments.tools.resolve())
    sys.dont_write_bytecode = True
    sys.path.append(str(ROOT / "scripts"))
    loader = unittest.TestLoader()
    cases = {name_of(case): case for case in cases_in(loader.discover(str(HERE), "*_test.py"))}
    if loader.errors:
        sys.exit("\n".join(loader.errors))

    chosen = []
    for wanted in arguments.names or cases:
        matches = [name for name in cases if wanted in (name, name.split(".")[0])]
        if not matches:
            parser.error(f"there is no test {wanted}")
        chosen += [name for name in matches if not (arguments.quick and cases[name].is_slow())]
    if arguments.list:
        print(*chosen, sep="\n")
        return 0

    result = unittest.TextTestRunner(verbosity=2).run(unittest.TestSuite(map(cases.get, chosen)))
    if not result.wasSuccessful():
        return 1
    if result.skipped and os.environ.get("DOPPIO_NO_SKIP") == "1":
        sys.exit("error: a test was skipped, and DOPPIO_NO_SKIP is set")
    return SKIPPED if len(result.skipped) >= len(chosen) else 0


if __name__ == "__main__":
    sys.exit(main())
