"""Checks the named models of `caffe init`, which it downloads, and that its recipe learns.

Each model must give the features that timm computes with the same file. Then `caffe init` and
`caffe train` get 100 of CIFAR-10's images each of cat, deer and dog, and must score 0.75 on 600
others. With --race, PyTorch trains by the same recipe, and both times are printed.
`scripts/full_check.sh fine_tuning` runs it, in a Python that has torchvision and timm.
"""

import argparse
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np  # type: ignore[import-not-found, unused-ignore]
import timm  # type: ignore[import-not-found, unused-ignore]
import torch  # type: ignore[import-not-found, unused-ignore]
from PIL import Image  # type: ignore[import-not-found, unused-ignore]
from safetensors.torch import load_file  # type: ignore[import-not-found, unused-ignore]
from torchvision import datasets, transforms  # type: ignore[import-not-found, unused-ignore]

Model = Any  # None of these packages is installed where types are checked.

CLASSES = {3: "cat", 4: "deer", 5: "dog"}
LEAST_ACCURACY = 0.75
TOLERANCE = 1e-4  # Of the largest feature.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "doppio/models"


def write_images(batch: Path, folder: Path, count: int) -> None:
    records = np.fromfile(batch, np.uint8).reshape(-1, 1 + 3 * 32 * 32)
    for label, name in CLASSES.items():
        (folder / name).mkdir(parents=True)
        for number, record in enumerate(records[records[:, 0] == label][:count]):
            pixels = record[1:].reshape(3, 32, 32).transpose(1, 2, 0)
            Image.fromarray(pixels).save(folder / name / f"{number}.png")


def pretrained(name: str) -> Model:
    model = timm.create_model(name)
    model.load_state_dict(load_file(CACHE / f"timm/{name}.a1_in1k/model.safetensors"))
    return model


class Trial:
    def __init__(self, tools: Path, folder: Path) -> None:
        self.tools = tools.resolve()
        self.folder = folder

    def run(self, command: str, launcher: str = "") -> str:
        program, *arguments = command.split()
        done = subprocess.run(
            [*launcher.split(), self.tools / program, *arguments],
            cwd=self.folder,
            capture_output=True,
            text=True,
        )
        if done.returncode != 0:
            sys.exit(f"{command} has failed:\n{done.stderr}")
        return done.stdout

    def feature_error(self, name: str) -> float:
        self.run(f"caffe init photos --from={name} --output={name}")
        self.run(
            f"extract_features {name}/start.caffemodel {name}/net.prototxt data,global_pool "
            f"{name}/x.npy,{name}/y.npy 1 npy"
        )
        x, y = (np.load(self.folder / name / file) for file in ("x.npy", "y.npy"))
        with torch.no_grad():
            expected = pretrained(name).eval().forward_features(torch.tensor(x)).mean((2, 3))
        return float((torch.tensor(y).flatten(1) - expected).abs().max() / expected.abs().max())

    def train(self, ranks: int) -> None:
        self.run("caffe init photos --from=resnet18 --output=job")
        launcher = f"mpirun --allow-run-as-root --oversubscribe -n {ranks}" if ranks > 1 else ""
        self.run("caffe train --solver=job/solver.prototxt", launcher)

    def accuracy(self) -> float:
        lines = self.run(
            "caffe predict --model=job/net.prototxt --weights=job/snapshots/model_best.caffemodel "
            "--top=1 others"
        )
        answers = re.findall(r"others/(\w+)/.*\n +\S+ +(\w+)", lines)
        return sum(truth == answer for truth, answer in answers) / len(answers)

    def setting(self, field: str) -> float:
        text = "".join(path.read_text() for path in self.folder.glob("job/*.prototxt"))
        return float(re.findall(rf"\b{field}: ([\d.]+)", text)[0])

    def train_in_pytorch(self) -> None:
        """Follows the job's files, with its tests, but writes no snapshots."""
        side, batch = int(self.setting("crop_size")), int(self.setting("batch_size"))
        normalize = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))

        def loader(cut: list[Any], held_out: bool) -> Any:
            steps = transforms.Compose([*cut, transforms.ToTensor(), normalize])
            images = datasets.ImageFolder(self.folder / "photos", steps)
            chosen = [i for i in range(len(images)) if (i % 5 == 0) == held_out]
            subset = torch.utils.data.Subset(images, chosen)
            return torch.utils.data.DataLoader(subset, batch, shuffle=not held_out)

        crop = transforms.RandomResizedCrop(side, (self.setting("min_area_ratio"), 1))
        training = loader([crop, transforms.RandomHorizontalFlip()], held_out=False)
        centre = [transforms.Resize(side * 8 // 7), transforms.CenterCrop(side)]
        validation = loader(centre, held_out=True)
        model = pretrained("resnet18")
        model.reset_classifier(len(CLASSES))
        model.to(memory_format=torch.channels_last)
        rate, epochs = self.setting("base_lr"), int(self.setting("max_epochs"))
        trunk = [value for name, value in model.named_parameters() if not name.startswith("fc.")]
        groups = [{"params": trunk}, {"params": model.fc.parameters(), "lr": 10 * rate}]
        optimizer = torch.optim.AdamW(groups, rate, weight_decay=0.05, fused=True)

        def factor(step: int) -> float:
            epoch = step / len(training)
            return epoch if epoch < 1 else (1 + math.cos(math.pi * (epoch - 1) / (epochs - 1))) / 2

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
        for _ in range(epochs):
            model.train()
            for module in model.modules():
                if isinstance(module, torch.nn.BatchNorm2d):
                    module.eval()  # It keeps its trained statistics.
            for x, labels in training:
                optimizer.zero_grad()
                scores = model(x.to(memory_format=torch.channels_last))
                torch.nn.functional.cross_entropy(scores, labels, label_smoothing=0.1).backward()
                optimizer.step()
                schedule.step()
            with torch.no_grad():
                for x, _ in validation:
                    model.eval()(x.to(memory_format=torch.channels_last))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", type=Path, default=Path("build/tools"))
    parser.add_argument("--cifar10", type=Path, default=Path("data/cifar10"), help="has the .bin")
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--race", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        trial = Trial(options.tools, Path(scratch))
        write_images(options.cifar10 / "data_batch_1.bin", trial.folder / "photos", 100)
        write_images(options.cifar10 / "test_batch.bin", trial.folder / "others", 200)
        errors = {name: trial.feature_error(name) for name in ("resnet18", "resnet50")}
        for name, error in errors.items():
            print(f"{name}: the features are within {error:.1e} of timm's", flush=True)
        start = time.monotonic()
        trial.train(options.ranks)
        seconds = time.monotonic() - start
        accuracy = trial.accuracy()
        print(f"accuracy {accuracy:.3f}; at least {LEAST_ACCURACY} is needed", flush=True)
        if options.race:
            start = time.monotonic()
            trial.train_in_pytorch()
            print(f"Doppio took {seconds:.1f} s, and PyTorch {time.monotonic() - start:.1f} s")
    return 0 if accuracy >= LEAST_ACCURACY and max(errors.values()) < TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
