"""Pillow's side of the feed's benchmark: writes the JPEGs, or times their augmentation."""

import argparse
import io
import itertools
import math
import random
import time
from pathlib import Path

import PIL  # type: ignore[import-not-found, unused-ignore]
import skimage  # type: ignore[import-not-found, unused-ignore]
from PIL import Image, ImageOps

from bench import feed

PHOTOGRAPHS = [
    "astronaut.png",
    "chelsea.png",
    "coffee.png",
    "ihc.png",
    "motorcycle_left.png",
    "motorcycle_right.png",
    "rocket.jpg",
]
QUALITIES = [75, 80, 85, 90, 95]
SUBSAMPLINGS = ["4:2:0", "4:4:4"]
PROGRESSIVE_EVERY = 11  # It shares no factor with the number of qualities or subsamplings.
MOST_ATTEMPTS = 10


def write_jpegs(further: list[Path]) -> None:
    """Writes each photograph at each quality and subsampling, and lists the files."""
    own = [Path(skimage.__file__).with_name("data") / name for name in PHOTOGRAPHS]
    photographs = [ImageOps.fit(Image.open(p).convert("RGB"), feed.SIZE) for p in own + further]
    kinds = itertools.product(photographs, QUALITIES, SUBSAMPLINGS)
    with Path(feed.LIST).open("w") as lines:
        for index, (photograph, quality, subsampling) in enumerate(kinds):
            photograph.save(
                f"{index}.jpg",
                quality=quality,
                subsampling=subsampling,
                progressive=index % PROGRESSIVE_EVERY == 0,
            )
            print(f"{index}.jpg", index % 2, file=lines)


def draw_box(width: int, height: int, draws: random.Random) -> tuple[int, int, int, int]:
    """Draws a part as random_aspect_ratio_param does."""
    for _ in range(MOST_ATTEMPTS):
        side = math.sqrt(draws.uniform(feed.LEAST_AREA, 1) * width * height)
        change = draws.uniform(feed.ASPECT_CHANGE, 1 / feed.ASPECT_CHANGE)
        columns, rows = draws.sample([int(side * change), int(side / change)], 2)
        if columns <= width and rows <= height:
            left, top = draws.randint(0, width - columns), draws.randint(0, height - rows)
            return left, top, left + columns, top + rows
    return 0, 0, width, height


def images_per_second(seconds: float) -> float:
    """Takes the steps of torchvision's RandomResizedCrop and flip, on files held in memory."""
    files = [path.read_bytes() for path in sorted(Path().glob("*.jpg"))]
    draws = random.Random(1)
    images = 0
    start = time.process_time()
    while time.process_time() - start < seconds:
        for file in files:
            whole = Image.open(io.BytesIO(file))
            part = whole.crop(draw_box(whole.width, whole.height, draws))
            crop = part.resize((feed.CROP, feed.CROP), Image.Resampling.BILINEAR)
            if draws.getrandbits(1):
                crop = crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            crop.tobytes()
        images += len(files)
    return images / (time.process_time() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument("--write", nargs="*", type=Path, metavar="PHOTOGRAPH")
    task.add_argument("--seconds", type=float)
    args = parser.parse_args()
    if args.write is not None:
        write_jpegs(args.write)
    else:
        print(PIL.__version__, images_per_second(args.seconds))


if __name__ == "__main__":
    main()
