"""Ends the log of scripts/test.sh with the tests that were skipped and those that failed.

Only the end of CI's log is kept, so the output of each failed test is printed here again. A skip
is also found inside a test that runs many cases, which CTest reports as passed.
"""

import argparse
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

MOST_LINES = 240  # For all failed tests together.
FEWEST_LINES = 20  # For each one that is shown.
SKIPS = [
    re.compile(r": Skipped\n(.*)\n"),  # GoogleTest's.
    re.compile(r"\bskipped (?:'(.*)'|\"(.*)\")$", re.M),  # unittest's.
]


def output_of(test: ElementTree.Element) -> str:
    return test.findtext("system-out") or ""


def reasons_for_skips(test: ElementTree.Element) -> Iterator[str]:
    found = [match for pattern in SKIPS for match in pattern.finditer(output_of(test))]
    for match in found:
        yield match.group(match.lastindex or 0)
    if not found and test.get("status") in ("notrun", "disabled"):
        note = test.find("skipped")
        yield "it is disabled" if note is None else note.get("message", "")


def read_allowed(path: Path) -> list[str]:
    lines = path.read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def print_failures(failed: list[ElementTree.Element]) -> None:
    for test in failed[: MOST_LINES // FEWEST_LINES]:
        lines = output_of(test).splitlines()
        # In a test of many cases, the first failure may lie far from the end.
        first = next((i for i, line in enumerate(lines) if line.endswith(": Failure")), len(lines))
        count = max(MOST_LINES // len(failed), FEWEST_LINES)
        start = max(min(first - 1, len(lines) - count), 0)
        print(f"== {test.get('name')} failed, from line {start + 1} of {len(lines)}")
        print(*(line[:400] for line in lines[start : start + count]), sep="\n")
    if failed:
        print("error: these tests failed:", *(test.get("name") for test in failed))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="what ctest --output-junit wrote")
    parser.add_argument("--allowed", type=Path, help="fail on a skip that this file does not list")
    args = parser.parse_args()

    tests = list(ElementTree.parse(args.results).iter("testcase"))
    skips = Counter((test.get("name"), why) for test in tests for why in reasons_for_skips(test))
    allowed = read_allowed(args.allowed) if args.allowed else None
    refused = 0
    for (name, why), count in skips.items():
        is_refused = allowed is not None and not any(why.startswith(text) for text in allowed)
        refused += is_refused
        cases = f" ({count} cases)" if count > 1 else ""
        print(f"{'error: ' if is_refused else ''}skipped {name}{cases}: {why}")
    if refused:
        print(f"  fix: give the tests what they need, or add the reason to {args.allowed}")

    failed = [test for test in tests if test.get("status") == "fail"]
    print_failures(failed)
    return 1 if refused or failed else 0


if __name__ == "__main__":
    sys.exit(main())
