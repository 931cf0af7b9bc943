"""Compares the CPU time in which Doppio and Pillow give JPEGs ImageNet's augmentation."""

import math
import os
import resource
import statistics
from pathlib import Path

from bench.measure import output_of

SIZE = (500, 375)
CROP = 224
LEAST_AREA = 0.08
ASPECT_CHANGE = 0.75
LIST = "list.txt"
STORE = "jpeg_lmdb"
BATCH = 32
# A job of this many steps is subtracted from a longer one, which removes starting and stopping.
FEW_STEPS = 8
SOURCES = {
    "Data": f'data_param {{ source: "{STORE}" batch_size: {BATCH} shuffle: true }}',
    "ImageData": f'image_data_param {{ source: "{LIST}" batch_size: {BATCH} shuffle: true }}',
}


def _net(layer: str) -> str:
    """The layers after the data read one pixel of each image, and so cost next to nothing."""
    return f"""\
layer {{ name: "data" type: "{layer}" top: "data" top: "label" {SOURCES[layer]}
        transform_param {{
          mean_value: [104, 117, 123] scale: 0.01 crop_size: {CROP} mirror: true
          random_aspect_ratio_param {{ min_area_ratio: {LEAST_AREA} max_area_ratio: 1
                                      aspect_ratio_change: {ASPECT_CHANGE} }} }} }}
layer {{ name: "scores" type: "Convolution" bottom: "data" top: "scores"
        convolution_param {{ num_output: 2 kernel_size: 1 stride: {CROP} }} }}
layer {{ name: "loss" type: "SoftmaxWithLoss" bottom: "scores" bottom: "label" top: "loss" }}
"""


def _cpu_seconds(caffe: Path, layer: str, steps: int, folder: Path) -> float:
    """Returns the CPU time of all threads of a training job."""
    (folder / f"{layer}.prototxt").write_text(_net(layer))
    (folder / "solver.prototxt").write_text(
        f'net: "{layer}.prototxt"\nbase_lr: 0.001\nlr_policy: "fixed"\nmax_iter: {steps}\n'
        "random_seed: 1\nsnapshot_after_train: false\nsolver_mode: CPU\n"
    )
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output_of([str(caffe), "train", "--solver=solver.prototxt", "--threads=1"], folder)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _images_per_second(caffe: Path, layer: str, images: float, folder: Path) -> float:
    steps = math.ceil(images / BATCH)
    short, long = (_cpu_seconds(caffe, layer, FEW_STEPS + more, folder) for more in (0, steps))
    return steps * BATCH / (long - short)


def compare(
    caffe: Path, python: Path, photographs: list[Path], rounds: int, seconds: float, folder: Path
) -> str:
    """Returns a Markdown table of the rounds' medians, and the start of a line of notes."""
    folder.mkdir(parents=True, exist_ok=True)
    twin = [str(python), "-m", "bench.feed_twin"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parents[1])}
    output_of([*twin, "--write", *(str(p.absolute()) for p in photographs)], folder, environment)
    convert = [str(caffe.with_name("convert_imageset")), "--overwrite", "--encoded"]
    output_of([*convert, "./", LIST, STORE], folder)

    theirs = []
    ours: dict[str, list[float]] = {layer: [] for layer in SOURCES}
    for _ in range(rounds):
        version, rate = output_of([*twin, f"--seconds={seconds}"], folder, environment).split()
        theirs.append(float(rate))
        for layer, rates in ours.items():
            rates.append(_images_per_second(caffe, layer, 2 * seconds * float(rate), folder))

    pillow = statistics.median(theirs)
    table = "| Layer | Doppio's images per core-second | Pillow's | Speed-up |\n|---|---|---|---|\n"
    for layer, rates in ours.items():
        doppio = statistics.median(rates)
        table += f"| {layer} | {doppio:,.0f} | {pillow:,.0f} | {doppio / pillow:.2f} |\n"
    sizes = [path.stat().st_size for path in folder.glob("*.jpg")]
    kilobytes = statistics.mean(sizes) / 1000
    return f"{table}\n{len(sizes)} JPEGs of {kilobytes:.0f} kB on average; Pillow {version}"
