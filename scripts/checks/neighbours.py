"""Checks that Doppio shares a process with packages that bring their own copies of its libraries.

    neighbours.py [cv2] [google.protobuf] [h5py] [sklearn] [torch]

Doppio is imported before them in one process and after them in another, and then all work in turns.
"""

import importlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

NET = """
layer { name: "data" type: "Input" top: "data" input_param { shape { dim: [4, 8, 16, 16] } } }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
  convolution_param { num_output: 16 kernel_size: 3 weight_filler { type: "xavier" } } }
"""
IMAGES = """
layer { name: "data" type: "ImageData" top: "data" top: "label"
  image_data_param { source: "images.txt" batch_size: 1 } }
"""
ARRAYS = """
layer { name: "data" type: "HDF5Data" top: "data"
  hdf5_data_param { source: "arrays.txt" batch_size: 2 } }
"""


def load(text: str) -> Any:
    doppio = importlib.import_module("doppio")
    Path("net.prototxt").write_text(text)
    return doppio.Net("net.prototxt", doppio.TEST)


def convolve(np: Any) -> tuple[Any, Any, Any]:
    """Returns random images and weights, and Doppio's convolution of the two."""
    net = load(NET)
    images = np.random.default_rng(1).normal(size=(4, 8, 16, 16)).astype("float32")
    return images, net.params["conv"][0].data.copy(), net.forward(data=images)["conv"].copy()


def use_numpy(np: Any, _: Any) -> None:
    images, weights, result = convolve(np)
    patches = np.lib.stride_tricks.sliding_window_view(images, (3, 3), axis=(2, 3))
    expected = np.tensordot(patches, weights, axes=((1, 4, 5), (1, 2, 3)))
    np.testing.assert_allclose(result, expected.transpose(0, 3, 1, 2), atol=1e-4)


def use_torch(np: Any, torch: Any) -> None:
    images, weights, result = convolve(np)
    expected = torch.nn.functional.conv2d(torch.from_numpy(images), torch.from_numpy(weights))
    np.testing.assert_allclose(result, expected.numpy(), atol=1e-4)


def use_cv2(np: Any, cv2: Any) -> None:
    for name in ("image.png", "image.tiff", "image.webp"):
        image = np.random.default_rng(2).integers(256, size=(8, 8, 3), dtype="uint8")
        cv2.imwrite(name, image)
        Path("images.txt").write_text(f"{name} 0\n")
        read = load(IMAGES).forward()["data"][0]
        np.testing.assert_array_equal(read.transpose(1, 2, 0), cv2.imread(name))


def use_h5py(np: Any, h5py: Any) -> None:
    rows = np.arange(6, dtype="float32").reshape(2, 3)
    with tempfile.NamedTemporaryFile(suffix=".h5") as name:
        with h5py.File(name.name, "w") as file:
            file["data"] = rows
        Path("arrays.txt").write_text(f"{name.name}\n")
        np.testing.assert_array_equal(load(ARRAYS).forward()["data"], rows)


def use_protobuf(np: Any, _: Any) -> None:
    load(NET).save("weights.caffemodel")
    saved = Path("weights.caffemodel").read_bytes()
    message = importlib.import_module("google.protobuf.empty_pb2").Empty.FromString(saved)
    np.testing.assert_equal(message.ByteSize(), len(saved))


def use_sklearn(np: Any, _: Any) -> None:
    """Its k-means runs on OpenMP."""
    means = importlib.import_module("sklearn.cluster").KMeans(2, n_init=1, random_state=0)
    centres = means.fit(np.repeat([[0.0], [1.0]], 2000, axis=0)).cluster_centers_
    np.testing.assert_allclose(np.sort(centres.ravel()), [0, 1], atol=1e-6)


USES: dict[str, Callable[[Any, Any], None]] = {
    "numpy": use_numpy,
    "cv2": use_cv2,
    "google.protobuf": use_protobuf,
    "h5py": use_h5py,
    "sklearn": use_sklearn,
    "torch": use_torch,
}


def work(order: list[str]) -> None:
    modules = {name: importlib.import_module(name) for name in order}
    for name in 2 * order:
        if name != "doppio":
            USES[name](modules["numpy"], modules[name])


def main(arguments: list[str]) -> None:
    if "doppio" in arguments:
        work(arguments)
        return
    if unknown := set(arguments) - set(USES):
        sys.exit(f"error: there is no check for {unknown.pop()}\n  fix: use {', '.join(USES)}")
    names = ["numpy", *arguments]
    environment = {**os.environ, "OMP_NUM_THREADS": "2", "GLOG_minloglevel": "2"}
    for order in (["doppio", *names], [*names, "doppio"]):
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, str(Path(__file__).resolve()), *order]
            subprocess.run(command, cwd=folder, env=environment, check=True)
        print("In one process:", ", ".join(order))


if __name__ == "__main__":
    main(sys.argv[1:])
