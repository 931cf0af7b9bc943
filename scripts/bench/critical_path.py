"""Bounds what many threads would gain, from the CPU times that `caffe time` logs."""

import re
import statistics
import tempfile
from pathlib import Path

from bench import caffe_job
from bench.measure import run_to_end
from bench.nets import NETS

PASS = re.compile(r"forward-backward time: (\S+) ms")
PATH = re.compile(r"Critical path: (\S+) ms .*; (\d+) barriers")


def _log_of(caffe: Path, threads: int, folder: Path) -> str:
    flags = [f"--model={caffe_job.NET}", f"--threads={threads}", "--iterations=5"]
    return run_to_end([str(caffe), "time", *flags], folder).stderr


def print_table(caffe: Path, names: list[str], threads: int, rounds: int) -> None:
    print("| Net | One thread | Critical path | Ratio | Barriers |\n|---|---|---|---|---|")
    ratios = []
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            caffe_job.write(name, NETS[name], caffe, folder)
            logs = [_log_of(caffe, count, folder) for count in [1, threads] * rounds]
        alone = min(float(ms) for log in logs[::2] for ms in PASS.findall(log))
        path, barriers = min((float(ms), count) for ms, count in PATH.findall("".join(logs)))
        ratios.append(alone / path)
        cells = [name, f"{alone:,.1f} ms", f"{path:.2f} ms", f"{ratios[-1]:.1f}", barriers]
        print(f"| {' | '.join(cells)} |", flush=True)
    print(f"| Mean | | | **{statistics.mean(ratios):.1f}** | |\n")
