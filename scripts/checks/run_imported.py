"""Usage: run_imported.py NET.prototxt WEIGHTS INPUT.npz OUTPUT.npz

Runs a net on the array "x", in whichever pycaffe the interpreter has, and saves its output as "y".
If the input has "dy" too, the net runs as in training, and the gradient of each learnable blob is
saved as LAYER:INDEX. BVLC Caffe's interpreter may be Python 3.6.
"""

import sys
from pathlib import Path
from typing import Any

import caffe  # type: ignore[import-not-found, unused-ignore]
import numpy as np  # type: ignore[import-not-found, unused-ignore]


def main() -> None:
    model, weights, source, target = sys.argv[1:]
    given = np.load(source)
    trains = "dy" in given
    if trains:
        forced = Path(target).with_suffix(".prototxt")
        forced.write_text("force_backward: true\n" + Path(model).read_text())
        model = str(forced)
    net = caffe.Net(model, caffe.TRAIN if trains else caffe.TEST, weights=weights)
    net.blobs[net.inputs[0]].reshape(*given["x"].shape)
    net.blobs[net.inputs[0]].data[...] = given["x"]
    results: dict[str, Any] = {"y": net.forward()[net.outputs[0]]}
    if trains:
        net.backward(**{net.outputs[0]: given["dy"]})
        for name, blobs in net.params.items():
            results.update({f"{name}:{i}": blob.diff for i, blob in enumerate(blobs)})
    np.savez(target, **results)


if __name__ == "__main__":
    main()
