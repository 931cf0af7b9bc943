"""Runs clang-tidy in parallel for scripts/lint.sh, skipping what has passed before.

Like the build, it reads the files of a folder as one batch, behind a precompiled header. With
--alone it reads each file by itself and without that header. That is several times slower, but it
proves that each file includes what it uses, and it finds unused `using` declarations.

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
import shutil
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
OFF_IN_TESTS = "-readability-function-cognitive-complexity"
# Warnings are the compiler's business. No check depends on the level of optimisation, and leaving
# it out lets all files share the precompiled header.
WARNINGS_AND_CACHING = ("-W", "-w", "-fmacro-prefix-map", "-fpch-preprocess")
OPTIMISATION = ("-O", "-ffp-contract", "-munroll-only-small-loops", "-mvzeroupper")


@dataclass(frozen=True)
class Unit:
    """The files that are read together, and how they are compiled."""

    sources: tuple[Path, ...]
    compiler: str
    flags: tuple[str, ...]
    common_header: Path | None  # The header that the build precompiles for them.


def read_commands(build: Path) -> list[Unit]:
    units = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        compiler, *words = shlex.split(entry["command"])
        words = words[: words.index("-o")]
        header = None
        if "-include" in words:
            at = words.index("-include")
            header = Path(words[at + 1])
            del words[at : at + 2]
        sources = [source]
        if source.parent.suffix == ".batches":
            sources = [Path(name) for name in re.findall('#include "(.*)"', source.read_text())]
        ignored = WARNINGS_AND_CACHING + OPTIMISATION
        flags = tuple(word for word in words if not word.startswith(ignored))
        units.append(Unit(tuple(path.resolve() for path in sources), compiler, flags, header))
    return units


def read_units(build: Path, alone: bool) -> dict[Path, Unit]:
    """The unit of each source. Of a file that is compiled several times, the first counts."""
    units: dict[Path, Unit] = {}
    for unit in read_commands(build):
        for source in unit.sources:
            if build not in source.parents:
                single = replace(unit, sources=(source,), common_header=None)
                units.setdefault(source, single if alone else unit)
    return units


def run(*command: str, text: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, input=text, capture_output=True, text=True, errors="replace", check=False
    )


def batch_text(sources: tuple[Path, ...]) -> str:
    return "".join(f'#include "{path}"  // NOLINT\n' for path in sources)


@functools.cache
def files_read_by(unit: Unit) -> list[Path]:
    """The sources and all that they include; nothing if they cannot be preprocessed."""
    rule = run(unit.compiler, *unit.flags, "-M", "-xc++", "-", text=batch_text(unit.sources))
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


def clang_flags(unit: Unit) -> list[str]:
    return [*unit.flags, "-idirafter", compiler_headers(unit.compiler)]


class PrecompiledHeaders:
    """Clang's own copies of the build's precompiled headers, each made when it is first needed."""

    def __init__(self, clang_tidy: str, build: Path, scratch: Path) -> None:
        self.clang = Path(shutil.which(clang_tidy) or clang_tidy).resolve().with_name("clang++")
        self.units = {unit.common_header: unit for unit in read_commands(build) if is_maker(unit)}
        self.scratch = scratch
        self.lock = threading.Lock()
        self.made: dict[Path, Path] = {}

    def flags_for(self, header: Path | None) -> list[str]:
        if header is None or not self.clang.exists():
            return []
        with self.lock:
            if header not in self.made:
                output = self.scratch / f"{len(self.made)}.pch"
                flags = [*clang_flags(self.units[header]), "-w", "-fpch-instantiate-templates"]
                command = [str(self.clang), *flags, "-xc++-header", str(header), "-o", str(output)]
                subprocess.run(command, check=True)
                self.made[header] = output
            return ["-include-pch", str(self.made[header])]


def is_maker(unit: Unit) -> bool:
    """Whether this is the command with which the build precompiles a header."""
    return unit.sources[0].name == "cmake_pch.hxx.cxx"


class Linter:
    def __init__(self, clang_tidy: str, build: Path, cache: Path, scratch: Path) -> None:
        self.clang_tidy = clang_tidy
        self.cache = cache
        self.scratch = scratch
        self.headers = PrecompiledHeaders(clang_tidy, build, scratch)
        lines = run(clang_tidy, "--version").stdout.splitlines()
        self.version = [line for line in lines if "version" in line]  # Not the host's CPU.
        cache.mkdir(parents=True, exist_ok=True)

    def options(self, unit: Unit) -> list[str]:
        checks = [f"--checks={OFF_IN_TESTS}"] if ROOT / "tests" in unit.sources[0].parents else []
        return ["--quiet", *checks]

    def key(self, unit: Unit) -> str:
        """A hash of all that the verdict depends on."""
        paths = configs_of(unit) + files_read_by(unit)
        paths += [unit.common_header] if unit.common_header else []
        inputs = [f"{path} {digest(path)}" for path in paths]
        text = "\n".join(self.version + self.options(unit) + clang_flags(unit) + inputs)
        return hashlib.sha256(text.replace(str(ROOT), "").encode()).hexdigest()

    def passes(self, unit: Unit) -> bool:
        stamp = self.cache / self.key(unit)
        if stamp.exists():
            return True
        source = unit.sources[0]
        if len(unit.sources) > 1:
            source = write_batch(unit, self.scratch / stamp.name)
        flags = clang_flags(unit) + self.headers.flags_for(unit.common_header)
        result = run(self.clang_tidy, *self.options(unit), str(source), "--", *flags)
        if result.returncode != 0:
            print(result.stdout + result.stderr, end="", flush=True)
        elif files_read_by(unit):
            stamp.touch()
        return result.returncode == 0


def configs_of(unit: Unit) -> list[Path]:
    paths = [folder / ".clang-tidy" for folder in unit.sources[0].parents]
    return [path for path in paths if path.is_relative_to(ROOT) and path.exists()]


def write_batch(unit: Unit, folder: Path) -> Path:
    """clang-tidy looks for its configuration above the file, so `folder` mirrors the checkout."""
    batch = folder / unit.sources[0].relative_to(ROOT)
    batch.parent.mkdir(parents=True)
    for config in configs_of(unit):
        shutil.copy(config, folder / config.relative_to(ROOT))
    batch.write_text(batch_text(unit.sources))
    return batch


def select_units(units: dict[Path, Unit], files: set[Path]) -> list[Unit]:
    """The units of the sources among `files`, and for each header one that includes it."""
    chosen = list(dict.fromkeys(unit for source, unit in units.items() if source in files))
    for path in sorted(files - units.keys()):
        namesakes = [unit for source, unit in units.items() if source.stem == path.stem]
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
    parser.add_argument("--alone", action="store_true")
    parser.add_argument("files", type=Path, nargs="+")
    args = parser.parse_args()

    build = args.build.resolve()
    files = {path.resolve() for path in args.files}
    units = read_units(build, args.alone)
    cpus = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(cpus) as pool:
        # Choosing units for the headers needs these lists, so they are made side by side first.
        list(pool.map(files_read_by, {unit for source, unit in units.items() if source in files}))
        linter = Linter(args.clang_tidy, build, args.cache, Path(scratch))
        passed = list(pool.map(linter.passes, select_units(units, files)))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
