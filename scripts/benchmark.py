#!/usr/bin/env python3
"""Times training steps of Doppio and of PyTorch on this machine's CPU, and prints a Markdown table.

Both train the same nets on noise, in alternating rounds. A step's time is the median gap between
loss lines after a warm-up, in the best round. Flags after -- go to `caffe train`.

With --inference it times one image through `net.forward()` in Python and through ONNX Runtime.
"""

import argparse
import dataclasses
import json
import os
import platform
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from bench import caffe_job, critical_path, feed
from bench.measure import Run, measure
from bench.nets import DEPLOYED_NETS, NETS

SCRIPTS = Path(__file__).resolve().parent
TWIN_LINE = re.compile(r"PyTorch (\S+) learns (\d+) parameters")
TWIN_ENVIRONMENT = {
    "PYTHONPATH": str(SCRIPTS),
    "GLOO_SOCKET_IFNAME": "lo",
    # glibc then keeps freed tensors' pages, which PyTorch would otherwise fault in at each step.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 40),
}


@dataclasses.dataclass(frozen=True)
class Row:
    net: str
    batch: int
    doppio: Run
    pytorch: Run
    pytorch_version: str

    @property
    def speed_up(self) -> float:
        return self.pytorch.step_seconds / self.doppio.step_seconds

    def __str__(self) -> str:
        steps = [f"{1000 * run.step_seconds:,.1f} ms" for run in (self.doppio, self.pytorch)]
        peaks = [f"{run.peak_bytes >> 20:,} MiB" for run in (self.doppio, self.pytorch)]
        cells = [self.net, str(self.batch), *steps, f"{self.speed_up:.2f}", *peaks]
        return f"| {' | '.join(cells)} |"


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def parse_arguments(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("nets", nargs="*", metavar="NET", help=f"by default all of: {', '.join(NETS)}")
    add("--caffe", default=str(SCRIPTS.parent / "build/tools/caffe"), help="default: %(default)s")
    add("--python", default=sys.executable, help="an interpreter that has PyTorch 2.4 or later")
    add(
        "--inference",
        action="store_true",
        help=f"the nets are {', '.join(DEPLOYED_NETS)}; --python needs ONNX Runtime, not PyTorch",
    )
    add(
        "--critical-path",
        action="store_true",
        help="instead, divide one thread's pass by the critical path of --threads",
    )
    add("--threads", type=count, default=1, help="of each rank (default: 1)")
    add("--ranks", type=count, default=1, help="on this host, against DistributedDataParallel")
    add("--precision", choices=["fp32", "bf16"], default="fp32", help="bf16: against autocast")
    add("--batch", type=count, help="of each rank, instead of each net's own")
    add("--rounds", type=count, default=2, help="default: 2")
    add("--seconds", type=float, default=5, help="to time each run for, at least (default: 5)")
    add("--keep", type=Path, metavar="DIR", help="leave the prototxts and stores in DIR/NET")
    add(
        "--feed",
        nargs="*",
        type=Path,
        metavar="PHOTOGRAPH",
        help="instead, time one core's decoding and augmenting of JPEGs against Pillow's, on these "
        "photographs and scikit-image's; --python needs both packages",
    )
    end = words.index("--") if "--" in words else len(words)
    args = parser.parse_intermixed_args(words[:end])
    args.caffe_flags = words[end + 1 :]
    if args.inference and (args.ranks > 1 or args.batch or args.caffe_flags):
        parser.error("--inference takes no --ranks, no --batch and no flags after --")
    if args.precision != "fp32":
        args.caffe_flags.insert(0, f"--precision={args.precision}")

    known = DEPLOYED_NETS if args.inference else NETS
    for name in args.nets:
        if name not in known:
            parser.error(f"there is no net {name}; choose from {', '.join(known)}")
    for flag in ("caffe", "python"):
        program = shutil.which(getattr(args, flag))
        if program is None:
            parser.error(f"--{flag}: there is no program {getattr(args, flag)}")
        # Jobs run in other folders. Resolving links would leave a virtual environment.
        setattr(args, flag, Path(program).absolute())
    if args.critical_path:
        others = args.caffe_flags or args.batch or args.inference or args.keep
        if others or args.feed is not None or args.ranks > 1 or args.threads == 1:
            parser.error("--critical-path takes only --threads above 1, --caffe, --rounds and nets")
        return args
    if args.feed is not None:
        others = args.nets or args.caffe_flags or args.batch or args.inference
        if others or args.threads * args.ranks > 1:
            parser.error("--feed takes only --caffe, --python, --rounds, --seconds and --keep")
        return args
    module, peer = ("onnxruntime", "ONNX Runtime") if args.inference else ("torch", "PyTorch")
    finds_peer = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec('{module}'))"
    if subprocess.run([args.python, "-c", finds_peer]).returncode != 0:
        parser.error(f"{args.python} has no {peer}; name one that has with --python")
    return args


def launcher(ranks: int, *flags: str) -> list[str]:
    if ranks == 1:
        return []
    mpirun = shutil.which("mpirun.openmpi") or "mpirun"
    return [mpirun, "--allow-run-as-root", "--oversubscribe", *flags, "-n", str(ranks)]


def compare(name: str, folder: Path, args: argparse.Namespace) -> Row:
    net = dataclasses.replace(NETS[name], batch=args.batch or NETS[name].batch)
    caffe_job.write(name, net, args.caffe, folder)
    parameters = caffe_job.learned_parameters(args.caffe, folder)

    environment = os.environ | {"OMP_NUM_THREADS": str(args.threads)}
    caffe = [*launcher(args.ranks), str(args.caffe), "train", f"--solver={caffe_job.SOLVER}"]
    caffe += args.caffe_flags
    # mpirun would bind each rank to one core, which caffe undoes by itself.
    twin = [*launcher(args.ranks, "--bind-to", "none"), str(args.python), "-m", "bench.twin", name]
    twin += [f"--batch={net.batch}", f"--threads={args.threads}", f"--precision={args.precision}"]

    ours, theirs = [], []
    for _ in range(args.rounds):
        ours.append(measure(caffe, folder, environment, args.seconds))
        with tempfile.TemporaryDirectory() as scratch:
            command = [*twin, f"--meet={Path(scratch, 'ranks').as_uri()}"]
            theirs.append(measure(command, folder, environment | TWIN_ENVIRONMENT, args.seconds))
        version, twin_parameters = TWIN_LINE.findall(theirs[-1].log)[0]
        if int(twin_parameters) != parameters:
            sys.exit(f"error: {name} has {parameters} parameters, but its twin {twin_parameters}")
    return Row(name, net.batch, fastest(ours), fastest(theirs), version)


def fastest(runs: list[Run]) -> Run:
    return min(runs, key=lambda run: run.step_seconds)


def cpu_model() -> str:
    """With its vector features, since a virtual machine's model name may say little."""
    info = Path("/proc/cpuinfo").read_text()
    names = re.findall(r"model name\s*: (.*)", info) or [platform.machine()]
    features = sorted({"avx2", "avx512f", "avx512_bf16", "amx_bf16", "asimd"} & set(info.split()))
    return f"{names[0]} ({', '.join(features) or 'no wide vectors'})"


def compare_inference(args: argparse.Namespace) -> None:
    # A build has the package beside its tools. Otherwise --python must have it installed.
    paths = [SCRIPTS, args.caffe.parent.parent / "python"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    command = [args.python, "-m", "bench.inference", f"--caffe={args.caffe}"]
    command += [f"--threads={args.threads}", f"--precision={args.precision}"]
    command += [f"--seconds={args.rounds * args.seconds}"]
    print("| Net | Image | Doppio | ONNX Runtime | Speed-up |\n|---|---|---|---|---|", flush=True)
    for name in args.nets or DEPLOYED_NETS:
        net = DEPLOYED_NETS[name]
        with tempfile.TemporaryDirectory() as scratch:
            folder = (args.keep or Path(scratch)) / name
            folder.mkdir(parents=True, exist_ok=True)
            (folder / caffe_job.DEPLOY).write_text(caffe_job.Prototxt(name, net).text)
            run = subprocess.run(
                command, cwd=folder, env=environment, capture_output=True, text=True
            )
        if run.returncode != 0:
            sys.exit(f"{run.stderr}error: timing {name} failed")
        result = json.loads(run.stdout)
        ours, theirs = result["doppio"], result["onnxruntime"]
        print(
            f"| {name} | {net.width}x{net.height} | {1000 * ours:.2f} ms | {1000 * theirs:.2f} ms "
            f"| {theirs / ours:.2f} |",
            flush=True,
        )
    print(
        f"\n{cpu_model()}; {args.threads} thread(s); {args.precision}; "
        f"ONNX Runtime {result['version']} in fp32."
    )


def main() -> None:
    args = parse_arguments(sys.argv[1:])
    if args.feed is not None:
        with tempfile.TemporaryDirectory() as scratch:
            folder = (args.keep or Path(scratch)) / "feed"
            text = feed.compare(
                args.caffe, args.python, args.feed, args.rounds, args.seconds, folder
            )
        print(f"{text}; {cpu_model()}.")
        return
    if args.critical_path:
        critical_path.print_table(args.caffe, args.nets or list(NETS), args.threads, args.rounds)
        print(f"{cpu_model()}; {args.threads} threads.")
        return
    if args.inference:
        compare_inference(args)
        return
    print(
        "| Net | Batch | Doppio's step | PyTorch's step | Speed-up "
        "| Doppio's memory | PyTorch's memory |\n|---|---|---|---|---|---|---|",
        flush=True,
    )
    rows = []
    for name in args.nets or NETS:
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(compare(name, (args.keep or Path(scratch)) / name, args))
        print(rows[-1], flush=True)
    mean = statistics.geometric_mean(row.speed_up for row in rows)
    print(f"| Geometric mean | | | | **{mean:.2f}** | | |\n")
    flags = f"; caffe {' '.join(args.caffe_flags)}" if args.caffe_flags else ""
    print(
        f"{cpu_model()}; {args.ranks} rank(s) of {args.threads} thread(s); {args.precision}; "
        f"PyTorch {rows[0].pytorch_version}{flags}."
    )


if __name__ == "__main__":
    main()
