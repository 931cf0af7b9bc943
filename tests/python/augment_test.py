"""transform_param against its references. The tests know no draw, and find it from the result."""

import itertools
from collections import Counter

import numpy as np
from augment_references import REFERENCE
from PIL import Image
from workspace import MODEL, NET, Workspace

READER = """layer {{ name: "data" type: "{kind}" top: "data" phase: {phase} {source}
  transform_param {{ {transform} }} }}"""
GEOMETRIC = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
JITTER = {"brightness": 0.4, "contrast": 0.5, "saturation": 1.2, "hue": 0.2}


def photo(height, width, seed=1):
    """Noise of another range in each channel, so that every operation changes it."""
    random = np.random.default_rng(seed)
    pixels = random.integers([60, 30, 10], [230, 180, 120], (height, width, 3))
    return Image.fromarray(pixels.astype(np.uint8))


def values(image):
    """Channels x height x width."""
    return np.atleast_3d(np.array(image, float)).transpose(2, 0, 1)


class Reading(Workspace):
    def setUp(self):
        super().setUp()
        self.make_store([(3, 8, 8)] * 4)
        self.write_job()
        self.train()  # extract_features wants weights.

    def use(self, *images, flags=None, ending="png"):
        """Lists the images, or with `flags` stores them."""
        for number, image in enumerate(images):
            image.save(self.folder / f"{number}.{ending}")
        self.write("list", "".join(f"{number}.{ending} 0\n" for number in range(len(images))))
        color = str(images[0].mode == "RGB").lower()
        self.kind, self.block = "ImageData", f'image_data_param {{ source: "list" is_color: {color}'
        if flags is not None:
            self.run_program(f"convert_imageset --overwrite --noshuffle {flags} ./ list own")
            self.kind, self.block = "Data", 'data_param { source: "own"'

    def command(self, transform, batch=1, batches=1, phase="TRAIN", source=""):
        source = f"{self.block} batch_size: {batch} {source} }}"
        reader = READER.format(kind=self.kind, phase=phase, source=source, transform=transform)
        self.write("reader.prototxt", reader)
        return f"extract_features run_iter_3.caffemodel reader.prototxt data out.npy {batches} npy"

    def draw(self, transform, count=1, **options):
        """Samples with red first."""
        self.run_program(self.command(f"channel_order: RGB {transform}", count, **options))
        return np.load(self.folder / "out.npy")


class Preparing(Reading):
    def test_normalizes_in_the_order_that_is_asked_for(self):
        image = photo(9, 7)
        mean, std = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
        expected = REFERENCE.normalize(image, mean, std)
        for flags in (None, "", "--encoded"):
            with self.subTest(flags):
                self.use(image, flags=flags)
                self.assert_close(self.draw(f"mean_value: {mean} std_value: {std}")[0], expected)
        self.assert_close(self.draw("scale: 3 std_value: 6")[0], values(image) / 2)
        self.run_program(self.command("channel_order: BGR"))
        self.assert_close(np.load(self.folder / "out.npy")[0], values(image)[::-1])

    def test_resizes_the_shorter_side(self):
        for height, width, side in [(97, 300, 20), (45, 31, 30), (7, 10, 29), (33, 32, 32)]:
            with self.subTest((height, width, side)):
                image = photo(height, width)
                self.use(image, ending="jpg")
                image = Image.open(self.folder / "0.jpg").convert("RGB")
                whole = self.draw(f"shorter_side: {side}")[0]
                expected = values(REFERENCE.resize(image, side))
                self.assertEqual(whole.shape, expected.shape)
                self.assertLessEqual(np.abs(whole - expected).max(), 1)
                top, left = (np.array(whole.shape[1:]) - 6) // 2
                centre = self.draw(f"shorter_side: {side} crop_size: 6", phase="TEST")[0]
                np.testing.assert_array_equal(centre, whole[:, top : top + 6, left : left + 6])

    def test_reflects_the_padding_before_the_crop(self):
        for flags, ending in [("", "png"), (None, "jpg")]:
            with self.subTest(ending):
                self.use(photo(40, 36), flags=flags, ending=ending)
                image = Image.open(self.folder / f"0.{ending}").convert("RGB")
                padded = values(REFERENCE.reflect(image, 20))
                np.testing.assert_array_equal(self.draw("pad: 20 pad_mode: REFLECT")[0], padded)
                crops = np.lib.stride_tricks.sliding_window_view(padded, (3, 5, 5))
                for sample in self.draw("pad: 20 pad_mode: REFLECT crop_size: 5", 60):
                    self.assertTrue((crops == sample).all(axis=(3, 4, 5)).any())

    def test_refuses_bad_settings(self):
        self.use(photo(8, 8))
        self.run_program("compute_image_mean store mean")
        for transform, part in [
            ("std_value: [1, 2]", "it has 2 std_value(s)"),
            ("std_value: 0", "a std_value is 0"),
            ("std_value: nan", "a std_value is nan"),
            ("shorter_side: 4 crop_size: 5", "shorter_side is 4, but crop_size is 5"),
            ("shorter_side: 4000000000", "16384 at most"),
            ("shorter_side: 8 random_resize_param {}", "both shorter_side and random_resize"),
            ('mean_file: "mean" channel_order: RGB', "both mean_file and channel_order"),
            ('mean_file: "mean" trivial_augment: true', "both mean_file and trivial_augment"),
            ("color_jitter_param { hue: 0.6 }", "hue is 0.6"),
            ("color_jitter_param { contrast: -1 }", "contrast is -1"),
            ("random_rotation_param { degrees: inf }", "degrees is inf"),
            ("random_erasing_param { probability: 50 }", "probability is 50"),
            ("random_erasing_param { min_area_ratio: 0.5 }", "min_area_ratio is 0.5"),
            ("random_erasing_param { min_aspect_ratio: 0 }", "min_aspect_ratio is 0"),
        ]:
            with self.subTest(transform):
                self.assert_refused(self.command(transform), "reader.prototxt:2", part)


class Augmenting(Reading):
    def test_mirrors_alternate_from_epoch_to_epoch(self):
        images = [photo(4, 5, seed) for seed in range(30)]
        places = {}
        for number, image in enumerate(images):
            places[values(image).tobytes()] = number, 0
            places[values(image)[..., ::-1].tobytes()] = number, 1
        for flags, source, whole_epochs in [
            ("", "shuffle: true", True),
            (None, "shuffle: true rand_skip: 20", False),
        ]:
            with self.subTest(source):
                self.use(*images, flags=flags)
                transform = "mirror: true mirror_mode: ALTERNATE"
                sides = [[] for _ in images]
                for sample in self.draw(transform, 8, batches=15, source=source):
                    number, side = places[sample.astype(float).tobytes()]
                    sides[number].append(side)
                self.assertTrue(all(np.diff(own).all() for own in sides), sides)
                self.assertEqual({len(own) for own in sides} == {4}, whole_epochs)
                self.assertIn(sum(own[0] for own in sides), range(6, 25))

    def find_amount(self, sample, result_of, low, high):
        """Returns the amount that best explains the sample, by an ever finer grid."""
        for _ in range(4):
            grid = np.linspace(low, high, 11)
            best = min(grid, key=lambda x: np.square(values(result_of(x)) - sample).sum())
            low, high = max(best - (high - low) / 10, low), min(best + (high - low) / 10, high)
        return float(best)

    def assert_uniform(self, draws, low, high):
        """By Kolmogorov's test, at a level of about 0.001."""
        gaps = (np.sort(draws) - low) / (high - low) - (np.arange(len(draws)) + 0.5) / len(draws)
        self.assertLess(np.abs(gaps).max(), 1.95 / np.sqrt(len(draws)))

    def test_colour_jitter_makes_four_changes_in_any_order(self):
        image = photo(6, 7)
        self.use(image, flags="")
        amounts = {}
        for name, reach in JITTER.items():
            low, high = (-reach, reach) if name == "hue" else (max(1 - reach, 0), 1 + reach)
            amounts[name] = []
            for sample in self.draw(f"color_jitter_param {{ {name}: {reach} }}", 40):

                def adjusted(amount, name=name):
                    return REFERENCE.adjust(name, image, float(amount))

                amounts[name].append(self.find_amount(sample, adjusted, low, high))
                gaps = np.abs(values(adjusted(amounts[name][-1])) - sample)
                self.assertLessEqual(gaps.max(), 1, name)
                self.assertLess(gaps.mean(), 0.2, name)
            self.assert_uniform(amounts[name], low, high)

        # Each change draws its amount as it does alone.
        fields = " ".join(f"{name}: {reach}" for name, reach in JITTER.items())
        samples = self.draw(f"color_jitter_param {{ {fields} }}", 40)
        firsts = set()
        for number, sample in enumerate(samples):
            gaps = {}
            for order in itertools.permutations(JITTER):
                result = image
                for name in order:
                    result = REFERENCE.adjust(name, result, amounts[name][number])
                gaps[order] = np.abs(values(result) - sample).mean()
            self.assertLess(min(gaps.values()), 0.5)
            firsts.add(min(gaps, key=gaps.get)[0])
        self.assertEqual(firsts, set(JITTER))

        self.run_program(self.command("color_jitter_param { saturation: 1 }", 40))
        blue_first = np.load(self.folder / "out.npy")
        np.testing.assert_array_equal(
            blue_first[:, ::-1], self.draw("color_jitter_param { saturation: 1 }", 40)
        )

    def test_rotates_about_the_centre(self):
        image = photo(20, 27)
        self.use(image)
        angles = np.linspace(-40, 40, 1601)
        turned = np.array([values(REFERENCE.rotate(image, angle)) for angle in angles], np.uint8)
        found = []
        for sample in self.draw("random_rotation_param { degrees: 35 }", 60).astype(np.uint8):
            equal = (turned == sample).mean(axis=(1, 2, 3))
            self.assertGreater(equal.max(), 0.98)
            found.append(angles[equal.argmax()])
        self.assertLess(np.abs(found).max(), 35.1)
        self.assert_uniform(found, -35, 35)

    def test_trivial_augment_draws_one_of_its_operations(self):
        for image, count in [(photo(34, 38), 1400), (photo(34, 38).convert("L"), 200)]:
            self.use(image)
            results = [(name, values(one)) for name, one in REFERENCE.trivial_augment(image)]
            table = np.array([result.ravel() for _, result in results], np.float32)
            samples = self.draw("trivial_augment: true", count).reshape(count, -1)
            nearest = (np.square(table).sum(axis=1) - 2 * samples @ table.T).argmin(axis=1)
            seen = Counter()
            for sample, index in zip(samples, nearest, strict=True):
                name, gaps = results[index][0], np.abs(table[index] - sample)
                if name in GEOMETRIC:  # At 45 degrees, the diagonals fall between pixels.
                    self.assertLess((gaps > 0).mean(), 0.06, name)
                else:
                    self.assertLessEqual(gaps.max(), 1, name)
                seen["Identity" if (sample == values(image).ravel()).all() else name] += 1
            if image.mode == "RGB":
                self.assertEqual(len(seen), 14)
                del seen["Identity"]  # Others are that too, at their least strength.
                self.assertTrue(all(60 < times < 135 for times in seen.values()), seen)
                self.assertGreater(len(set(nearest)), 400)  # Of about 580.

    def test_erases_boxes_after_normalizing(self):
        image = photo(24, 30)
        self.use(image, flags="")
        plain = "mean_value: 250 std_value: 2"
        erasing = "probability: 0.8 min_area_ratio: 0.1 max_area_ratio: 0.5 max_aspect_ratio: 2"
        samples = self.draw(f"{plain} random_erasing_param {{ {erasing} }}", 2000)
        boxes = []
        for sample in samples:
            expected = (values(image) - 250) / 2
            rows, columns = np.nonzero(sample[0] == 0)
            if len(rows):
                expected[:, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] = 0
                boxes.append((rows[0], columns[0], np.ptp(rows) + 1, np.ptp(columns) + 1))
            self.assertTrue((sample == expected).all())
        self.assertAlmostEqual(len(boxes) / 2000, 0.8, delta=0.035)
        theirs = list(REFERENCE.erased_boxes(24, 30, (0.1, 0.5), (0.3, 2), 5000))
        for moment in (np.mean, np.std):  # Within four standard errors.
            np.testing.assert_allclose(moment(boxes, axis=0), moment(theirs, axis=0), atol=0.6)
        noisy = self.draw(f"{plain} random_erasing_param {{ {erasing} fill: NOISE }}", 2000)
        np.testing.assert_array_equal(noisy[samples != 0], samples[samples != 0])
        noise = noisy[samples == 0]
        np.testing.assert_allclose([noise.mean(), noise.std()], [0, 1], atol=0.01)

    def test_draws_go_by_position_and_only_in_training(self):
        images = [photo(12, 12, seed) for seed in range(3)]
        self.use(*images, flags="")
        fields = """trivial_augment: true color_jitter_param { hue: 0.1 } random_erasing_param {}
          random_rotation_param { degrees: 9 }"""
        np.testing.assert_array_equal(self.draw(fields, 12), self.draw(fields, 2, batches=6))
        np.testing.assert_array_equal(self.draw(fields, 3, phase="TEST"), list(map(values, images)))
        self.write_job(NET.replace('top: "label"', 'top: "label" include { phase: TEST }'), fields)
        log = self.run_program(f"caffe test {MODEL} --iterations=1").stderr
        self.assertIn("trivial_augment has no effect: it counts only in TRAIN", log)
