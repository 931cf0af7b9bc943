"""Runs clang-tidy in parallel for scripts/lint.sh, skipping what has passed before.

A pass is remembered under a hash of the tool's version, its configuration, the compiler's flags
and every file that the translation unit reads. The checkout's path is left out of the hash, so
a fresh clone finds the passes of an earlier one.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
OFF_IN_TESTS = "-readability-function-cognitive-complexity"


@dataclass(frozen=True)
class Unit:
    """A source file and how it is compiled."""

    source: Path
    compiler: str
    flags: tuple[str, ...]


def members_of(source: Path) -> list[Path]:
    """The files of a batch are linted one by one, which also proves that each compiles alone."""
    if source.parent.name != "Unity":
        return [source]
    return [Path(name).resolve() for name in re.findall('#include "(.*)"', source.read_text())]


def read_units(build: Path) -> dict[Path, Unit]:
    """Of a file that is compiled once per instruction set, only the first entry counts."""
    units: dict[Path, Unit] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        compiler, *words = shlex.split(entry["command"])
        # Warnings are the compiler's business, and differ between CI and other builds.
        others = ("-W", "-fmacro-prefix-map", "-fpch-preprocess")
        words = words[: words.index("-o")]
        if "-include" in words:  # The compiler's precompiled header.
            del words[words.index("-include") : words.index("-include") + 2]
        flags = tuple(word for word in words if not word.startswith(others))
        for member in members_of(source):
            if build not in member.parents:
                units.setdefault(member, Unit(member, compiler, flags))
    return units


def run(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)


@functools.cache
def files_read_by(unit: Unit) -> list[Path]:
    """The source and all that it includes; nothing if it cannot be preprocessed."""
    rule = run(unit.compiler, *unit.flags, "-M", str(unit.source))
    if rule.returncode != 0:
        return []
    return [Path(name) for name in shlex.split(rule.stdout.replace("\\\n", " "))[1:]]


@functools.cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@functools.cache
def compiler_headers(compiler: str) -> str:
    """The folder with the compiler's omp.h; clang's own is in a package that we can spare."""
    return run(compiler, "-print-file-name=include").stdout.strip()


class Linter:
    def __init__(self, clang_tidy: str, cache: Path) -> None:
        self.clang_tidy = clang_tidy
        self.cache = cache
        lines = run(clang_tidy, "--version").stdout.splitlines()
        self.version = [line for line in lines if "version" in line]  # Not the host's CPU.
        cache.mkdir(parents=True, exist_ok=True)

    def command(self, unit: Unit) -> list[str]:
        checks = [f"--checks={OFF_IN_TESTS}"] if ROOT / "tests" in unit.source.parents else []
        flags = [*unit.flags, "-idirafter", compiler_headers(unit.compiler)]
        return [self.clang_tidy, "--quiet", *checks, str(unit.source), "--", *flags]

    def stamp(self, unit: Unit) -> Path:
        """The file that exists if this very unit has passed."""
        configs = [folder / ".clang-tidy" for folder in unit.source.parents]
        configs = [path for path in configs if path.is_relative_to(ROOT) and path.exists()]
        inputs = [f"{path} {digest(path)}" for path in configs + files_read_by(unit)]
        key = "\n".join(self.version + self.command(unit) + inputs).replace(str(ROOT), "")
        return self.cache / hashlib.sha256(key.encode()).hexdigest()

    def passes(self, unit: Unit) -> bool:
        stamp = self.stamp(unit)
        if stamp.exists():
            return True
        result = run(*self.command(unit))
        if result.returncode != 0:
            print(result.stdout + result.stderr, end="", flush=True)
        elif files_read_by(unit):
            stamp.touch()
        return result.returncode == 0


def select_units(units: dict[Path, Unit], files: set[Path]) -> list[Unit]:
    """The units of the sources among `files`, and for each header one that includes it."""
    chosen = [unit for source, unit in units.items() if source in files]
    for path in sorted(files - units.keys()):
        namesakes = [unit for unit in units.values() if unit.source.stem == path.stem]
        candidates = namesakes + chosen + list(units.values())
        includer = next((unit for unit in candidates if path in files_read_by(unit)), None)
        if includer is None:
            print(f"note: clang-tidy skips {os.path.relpath(path)}, which the build does not use")
        elif includer not in chosen:
            chosen.append(includer)
    return chosen


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clang-tidy", required=True)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("files", type=Path, nargs="+")
    args = parser.parse_args()

    units = select_units(read_units(args.build.resolve()), {path.resolve() for path in args.files})
    linter = Linter(args.clang_tidy, args.cache)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(linter.passes, units))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
