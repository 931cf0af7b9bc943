"""Checks that the manual's links lead somewhere, and that the pages which the code names exist.

It needs neither a build nor a package: python3 tests/python/docs_test.py
"""

import re
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")]
CODE_FOLDERS = [
    ".ci",
    "cmake",
    "examples",
    "include",
    "proto",
    "python",
    "scripts",
    "src",
    "tests",
    "tools",
]
# The stores and snapshots that the examples write beside their nets are too large to read.
MOST_BYTES = 1 << 20


def prose(page):
    """Returns the text of a page without its blocks of code."""
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.S | re.M)


def links(page):
    """Yields the file and the anchor, which may be empty, of each relative link on a page."""
    for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)):
        if not re.match(r"[a-z]+:", link):
            path, _, anchor = link.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """Returns the anchors that GitHub gives to the headings of a page."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def code_files():
    yield from (ROOT / "CMakeLists.txt", ROOT / "pyproject.toml")
    for folder in CODE_FOLDERS:
        for path in (ROOT / folder).rglob("*"):
            if path.is_file() and path.suffix != ".pyc" and path.stat().st_size < MOST_BYTES:
                yield path


class Docs(unittest.TestCase):
    def test_links_lead_to_files_and_headings(self):
        broken = [
            f"{page.relative_to(ROOT)}: {target}#{anchor}"
            for page in PAGES
            for target, anchor in links(page)
            if not target.exists() or (anchor and anchor not in anchors(target))
        ]
        self.assertFalse(broken, "\n" + "\n".join(broken))

    def test_pages_that_the_code_names_exist(self):
        missing = [
            f"{path.relative_to(ROOT)}: {page}"
            for path in code_files()
            for page in re.findall(r"\bdocs/[\w/-]+\.md", path.read_text("utf-8", "replace"))
            if not (ROOT / page).is_file()
        ]
        self.assertFalse(missing, "\n" + "\n".join(missing))


if __name__ == "__main__":
    unittest.main()
