"""Runs the cases that torch_layers.py has written, and compares the results with PyTorch's.

replay_layers.py FOLDER
"""

import sys
from pathlib import Path

import doppio
import numpy as np

BOUND = 2e-5


def error_of(path: Path) -> float:
    """Returns the largest error of the top or of a gradient, over that one's largest value."""
    arrays = np.load(path.with_suffix(".npz"))
    net = doppio.Net(str(path), doppio.TRAIN)
    blobs = {name: net.blobs[name] for name in net.inputs}
    blobs |= dict(zip(["gain", "offset"], net.params.get("y", []), strict=False))
    for name, blob in blobs.items():
        blob.data[...] = arrays[name]
    ours = {"y": net.forward()["y"].copy()}
    net.blobs["y"].diff[...] = arrays["dy"]
    net.backward()
    ours |= {f"d{name}": blob.diff for name, blob in blobs.items() if name != "t"}
    errors = [abs(ours[name] - arrays[name]).max() / abs(arrays[name]).max() for name in ours]
    return float(np.max(errors))


def main() -> int:
    errors = {path: error_of(path) for path in sorted(Path(sys.argv[1]).glob("*.prototxt"))}
    for path, error in errors.items():
        layer = path.read_text().splitlines()[-1]
        print(f"{error:.1e} {'ok' if error < BOUND else 'FAILED'} {layer}")
    return 0 if errors and all(error < BOUND for error in errors.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
