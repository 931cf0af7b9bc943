"""Times one image through Doppio's `net.forward()` and through ONNX Runtime, and prints JSON.

Both get the same weights, take turns in one process, and must give the same outputs.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import doppio
import numpy as np
import onnxruntime  # type: ignore[import-not-found, import-untyped, unused-ignore]

from bench.caffe_job import DEPLOY

WEIGHTS = "weights.caffemodel"
ONNX = "model.onnx"
TURN_SECONDS = 0.5
# Idle threads spin for a while, and would take cores from the other side.
PAUSE_SECONDS = 0.1


def randomise(net: doppio.Net, random: np.random.Generator) -> None:
    """The fillers leave BatchNorm with no variance, and Scale with nothing to do."""
    for layer in net.layers:
        if layer.type in ("BatchNorm", "Scale", "PReLU"):
            for blob in layer.blobs:
                blob.data[...] = random.uniform(0.5, 1, blob.shape)


def median_seconds(run: Callable[[], object]) -> float:
    time.sleep(PAUSE_SECONDS)
    times: list[float] = []
    end = time.perf_counter() + TURN_SECONDS
    while (start := time.perf_counter()) < end or len(times) < 5:
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--caffe", required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--precision", required=True)
    parser.add_argument("--seconds", type=float, required=True)
    args = parser.parse_args()

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = args.threads
    random = np.random.default_rng(1)
    doppio.set_threads(args.threads)
    doppio.set_precision(args.precision)
    doppio.set_random_seed(1)
    net = doppio.Net(DEPLOY, doppio.TEST)
    randomise(net, random)
    net.save(WEIGHTS)
    export = [args.caffe, "export", f"--model={DEPLOY}", f"--weights={WEIGHTS}", f"--output={ONNX}"]
    subprocess.run([*export, "--fold_batch_norm"], check=True, stdout=sys.stderr)
    session = onnxruntime.InferenceSession(ONNX, options, ["CPUExecutionProvider"])

    image = random.standard_normal(net.blobs["data"].shape, np.float32)
    runs: dict[str, Callable[[], object]] = {
        "doppio": lambda: net.forward(data=image),
        "onnxruntime": lambda: session.run(None, {"data": image}),
    }
    best = dict.fromkeys(runs, float("inf"))
    for _ in range(max(round(args.seconds / TURN_SECONDS), 1)):
        for name, run in runs.items():
            best[name] = min(best[name], median_seconds(run))

    tolerance = 1e-3 if args.precision == "fp32" else 1e-1
    for name, ours in net.forward(data=image).items():
        (theirs,) = session.run([name], {"data": image})
        if not np.abs(ours - theirs).max() <= tolerance * np.abs(theirs).max():
            sys.exit(f'error: Doppio and ONNX Runtime differ in output "{name}"')
    print(json.dumps({**best, "version": onnxruntime.__version__}))


if __name__ == "__main__":
    main()
