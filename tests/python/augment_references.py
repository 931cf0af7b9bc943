"""What each augmentation must compute, on Pillow's images.

The tests use Pillow and formulas. With DOPPIO_REFERENCE=torchvision they use torchvision itself.
"""

import colorsys
import math
import os

import numpy as np
from PIL import Image, ImageEnhance, ImageOps


class Pillow:
    def resize(self, image, side):
        shorter = min(image.size)
        return image.resize([side * extent // shorter for extent in image.size], Image.BILINEAR)

    def normalize(self, image, mean, std):
        return ((np.array(image) - mean) / std).transpose(2, 0, 1)

    def reflect(self, image, pad):
        return np.pad(np.array(image), [(pad, pad), (pad, pad), (0, 0)], "reflect")

    def rotate(self, image, degrees):
        return image.rotate(degrees)

    def adjust(self, name, image, amount):
        if name != "hue":
            kind = {"saturation": "Color"}.get(name, name.title())
            return getattr(ImageEnhance, kind)(image).enhance(amount)
        pixels = np.array(image)
        for pixel in pixels.reshape(-1, 3):
            hue, saturation, value = colorsys.rgb_to_hsv(*pixel.astype(float))
            pixel[:] = np.round(colorsys.hsv_to_rgb((hue + amount) % 1, saturation, value))
        return Image.fromarray(pixels)

    def trivial_augment(self, image):
        """Yields each operation's name and result, at each strength and sign."""

        def warp(*matrix):
            return image.transform(image.size, Image.AFFINE, matrix)

        yield "Identity", image
        yield "AutoContrast", ImageOps.autocontrast(image)
        yield "Equalize", ImageOps.equalize(image)
        for step in range(31):
            yield "Posterize", ImageOps.posterize(image, 8 - round(step / 5))
            yield "Solarize", ImageOps.solarize(image, 255 - 8.5 * step)
            for share in (step / 30, -step / 30):
                yield "ShearX", warp(1, 0.99 * share, 0, 0, 1, 0)
                yield "ShearY", warp(1, 0, 0, 0.99 * share, 1, 0)
                yield "TranslateX", warp(1, 0, int(32 * share), 0, 1, 0)
                yield "TranslateY", warp(1, 0, 0, 0, 1, int(32 * share))
                yield "Rotate", image.rotate(135 * share)
                for name in ("Brightness", "Color", "Contrast", "Sharpness"):
                    yield name, getattr(ImageEnhance, name)(image).enhance(1 + 0.99 * share)

    def erased_boxes(self, height, width, areas, aspects, count):
        """The top, left, height and width of each, by Zhong et al.'s algorithm."""
        random = np.random.default_rng(1)
        while count:
            area = height * width * random.uniform(*areas)
            aspect = math.exp(random.uniform(*np.log(aspects)))
            rows, columns = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
            if rows < height and columns < width:
                top, left = random.integers([height - rows + 1, width - columns + 1])
                yield top, left, rows, columns
                count -= 1


class Torchvision:
    def __init__(self):
        import torch
        from torchvision import transforms

        torch.manual_seed(1)
        self.torch, self.transforms, self.functional = torch, transforms, transforms.functional

    def resize(self, image, side):
        return self.functional.resize(image, side)

    def normalize(self, image, mean, std):
        tensor = self.functional.to_tensor(image)
        return self.functional.normalize(tensor, np.divide(mean, 255), np.divide(std, 255)).numpy()

    def reflect(self, image, pad):
        return np.array(self.functional.pad(image, pad, padding_mode="reflect"))

    def rotate(self, image, degrees):
        return self.functional.rotate(image, float(degrees))

    def adjust(self, name, image, amount):
        if name != "hue":
            return getattr(self.functional, f"adjust_{name}")(image, amount)
        # On Pillow's images it rounds the hue to 8 bits.
        turned = self.functional.adjust_hue(self.functional.to_tensor(image), amount)
        return self.functional.to_pil_image((turned * 255).round().byte())

    def trivial_augment(self, image):
        augment = self.transforms.TrivialAugmentWide()
        apply = self.transforms.autoaugment._apply_op
        for name, (strengths, signed) in augment._augmentation_space(31).items():
            # In floats the shift by 16 pixels falls just short, and would be cut to 15.
            for strength in strengths.double().round(decimals=4).reshape(-1).tolist():
                for sign in (1, -1) if signed else (1,):
                    yield name, apply(image, name, sign * strength, augment.interpolation, None)

    def erased_boxes(self, height, width, areas, aspects, count):
        image = self.torch.zeros(1, height, width)
        for _ in range(count):
            box = self.transforms.RandomErasing.get_params(image, areas, aspects, [0])[:4]
            if box[2] < height:
                yield box


REFERENCE = {"pillow": Pillow, "torchvision": Torchvision}[
    os.environ.get("DOPPIO_REFERENCE", "pillow")
]()
