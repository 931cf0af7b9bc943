"""caffe.io, against plain loops and numbers from BVLC's pycaffe with scikit-image 0.15."""

import io
import itertools
import math
import unittest

import caffe
import numpy as np
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from workspace import Workspace

RANDOM = np.random.default_rng(1)
PLANE = np.array([[3, 9, 1, 7, 4], [8, 0, 6, 2, 9], [5, 7, 3, 9, 0], [1, 4, 8, 2, 6]], np.float32)
# Channels, order, height, and the first row that pycaffe makes of PLANE.
RECORDED = [
    (1, 0, 5, [3.1304, 1.1521, 4.0652]),
    (1, 1, 3, [4.3571, 5.9286, 5.881, 1.8333, 4.9286, 5.5952, 5.0238]),
    (1, 2, 3, [3.4741, 6.7532, 7.2194, 1.2619, 5.3869, 6.1716, 4.4319]),
    (1, 3, 3, [3.6422, 6.5248, 6.8721, 1.3472, 5.2891, 5.9594, 4.5648]),
    (1, 4, 3, [3.5198, 6.5776, 7.1191, 1.3039, 5.0608, 6.2175, 4.5329]),
    (1, 5, 3, [3.5259, 6.5388, 7.1199, 1.3134, 4.9924, 6.2304, 4.5568]),
    (2, 0, 3, [3.0, 9.0, 9.0, 1.0, 7.0, 7.0, 4.0]),
    (2, 1, 3, [3.0, 7.0, 6.3333, 1.0, 5.0, 6.0, 4.0]),
    (2, 2, 3, [3.0, 7.8464, 7.1275, 1.0, 5.2059, 6.7092, 4.0]),
    (2, 3, 3, [3.0, 7.5952, 6.918, 1.0, 4.8968, 6.627, 4.0]),
    (2, 4, 3, [3.0, 7.655, 7.0476, 1.0, 4.8783, 6.7401, 4.0]),
    (2, 5, 3, [3.0, 7.6114, 7.0551, 1.0, 4.8133, 6.7467, 4.0]),
]


def linear_weights(old, new, is_picture):
    """What each old pixel adds to each new one, along an axis."""
    sigma = max(0, (old / new - 1) / 2) if is_picture else 0
    radius = int(4 * sigma + 0.5)
    blur = {k: math.exp(-0.5 * (k / sigma) ** 2) if k else 1 for k in range(-radius, radius + 1)}
    weights = np.zeros((new, old))
    for i in range(new):
        x = (i + 0.5) * old / new - 0.5 if is_picture else i * (old - 1) / (new - 1)
        for j, (k, share) in itertools.product([math.floor(x), math.floor(x) + 1], blur.items()):
            source = j + k
            while not 0 <= source < old:
                source = -source if source < 0 else 2 * (old - 1) - source
            weights[i, source] += (1 - abs(x - j)) * share / sum(blur.values())
    return weights


def resized(image, size):
    is_picture = image.shape[2] in (1, 3)
    rows, columns = (linear_weights(image.shape[i], size[i], is_picture) for i in (0, 1))
    return np.einsum("yi,xj,ijc->yxc", rows, columns, image)


class Resizing(unittest.TestCase):
    def test_every_order_gives_pycaffes_numbers(self):
        for channels, order, height, row in RECORDED:
            with self.subTest(channels=channels, order=order):
                image = np.dstack([PLANE] * channels)
                result = caffe.io.resize_image(image, (height, len(row)), order)
                assert_allclose(result[0, :, -1], row, atol=1e-4)

    def test_linear_matches_plain_loops(self):
        sizes = [(30, 41), (4, 5), (5, 23), (13, 17), (2, 2)]
        for channels, size in itertools.product([1, 3, 4, 7], sizes):
            with self.subTest(channels=channels, size=size):
                image = RANDOM.uniform(-100, 155, (13, 17, channels)).astype(np.float32)
                result = caffe.io.resize_image(image, size)
                self.assertEqual(result.dtype, np.float32)
                self.assertFalse(np.shares_memory(result, image))
                assert_allclose(result, resized(image, size), atol=1e-4)

    def test_integers_planes_and_constants(self):
        image = RANDOM.integers(-128, 128, (6, 7, 1), np.int8)
        expected = resized(image, (4, 9))
        assert_allclose(caffe.io.resize_image(image, (4, 9)), expected, atol=1e-4)
        assert_allclose(caffe.io.resize_image(image[..., 0], (4, 9)), expected[..., 0], atol=1e-4)
        assert_array_equal(caffe.io.resize_image(np.full((5, 1, 3), 7), (2, 9), 3), 7)

    def test_mistakes_are_named(self):
        for words, arguments in [
            ("height x width x channels", (np.zeros((0, 4, 3)), (2, 2))),
            ("new_dims", (PLANE, (0, 2))),
            ("new_dims", (np.zeros((4, 4, 3)), (3, 8, 8))),
            ("interp_order", (PLANE, (2, 2), 6)),
        ]:
            with self.subTest(words), self.assertRaisesRegex(ValueError, words):
                caffe.io.resize_image(*arguments)

    def test_oversample_takes_corners_centre_and_mirrors(self):
        crops = caffe.io.oversample(iter([PLANE[..., None], -PLANE[..., None]]), (1, 2))
        plain = [[3, 9], [7, 4], [1, 4], [2, 6], [0, 6]]
        ten = np.array(plain + [crop[::-1] for crop in plain])
        assert_array_equal(crops, np.concatenate([ten, -ten]).reshape(20, 1, 2, 1))
        with self.assertRaisesRegex(ValueError, "cannot crop 5x2"):
            caffe.io.oversample([PLANE[..., None]], (5, 2))


class Loading(Workspace):
    def assert_loads(self, source, rgb):
        image = caffe.io.load_image(source)
        self.assertEqual(image.dtype, np.float32)
        assert_allclose(image, rgb, atol=1e-6)
        grey = 0.2125 * rgb[..., :1] + 0.7154 * rgb[..., 1:2] + 0.0721 * rgb[..., 2:]
        assert_allclose(caffe.io.load_image(source, color=False), grey, atol=1e-6)

    def test_each_kind_of_image(self):
        for name, dtype, channels in [
            *(("a.png", np.uint8, channels) for channels in (1, 2, 3, 4)),
            ("a.bmp", np.uint8, 3),
            ("a.png", np.uint16, 1),
            *(
                ("a.tif", dtype, n)
                for dtype in (np.uint8, np.uint16, np.float32)
                for n in (1, 3, 4)
            ),
        ]:
            with self.subTest(name=name, dtype=dtype, channels=channels):
                top = 1 if dtype == np.float32 else np.iinfo(dtype).max
                pixels = RANDOM.uniform(0, top, (5, 6, channels)).astype(dtype)
                path = self.folder / name
                if name == "a.tif":
                    kind = "rgb" if channels > 1 else "minisblack"
                    tifffile.imwrite(path, pixels.squeeze(), photometric=kind)
                else:
                    Image.fromarray(pixels.squeeze()).save(path)
                self.assert_loads(path, pixels[..., [0, 1, 2] if channels > 2 else [0, 0, 0]] / top)

    def test_a_palette_and_the_first_frame(self):
        frames = [Image.new("P", (3, 2), index) for index in (1, 0)]
        for frame in frames:
            frame.putpalette([0, 0, 0, 255, 51, 0])
        frames[0].save(self.folder / "a.gif", save_all=True, append_images=frames[1:])
        self.assert_loads(self.folder / "a.gif", np.full((2, 3, 3), [1, 0.2, 0]))

    def test_a_name_a_url_and_an_open_file(self):
        path = self.folder / "é 1.ppm"
        path.write_bytes(b"P6 1 1 255\n\xff\x33\x00")
        for source in (str(path), path.as_uri(), io.BytesIO(path.read_bytes())):
            assert_allclose(caffe.io.load_image(source), [[[1, 0.2, 0]]])

    def test_a_bad_file_is_named(self):
        path = self.folder / "bad.png"
        with self.assertRaisesRegex(FileNotFoundError, "bad.png"):
            caffe.io.load_image(path)
        Image.fromarray(RANDOM.integers(0, 256, (30, 30), np.uint8)).save(path)
        for content in (path.read_bytes()[:300], b"", b"<html>", b"II*\0", b"II*\0\x99\0\0\0"):
            path.write_bytes(content)
            with self.subTest(content[:8]), self.assertRaisesRegex(OSError, "bad.png: cannot read"):
                caffe.io.load_image(path)


class Transforming(unittest.TestCase):
    def transformer(self, channels=3):
        transformer = caffe.io.Transformer({"x": (10, channels, 4, 5)})
        transformer.set_transpose("x", (2, 0, 1))
        return transformer

    def test_the_steps_and_their_inverse(self):
        transformer = self.transformer()
        transformer.set_channel_swap("x", (1, 2, 0))
        transformer.set_raw_scale("x", 255)
        transformer.set_mean("x", [10, 20, 30])
        transformer.set_input_scale("x", 0.5)
        transformer.set_std("x", [1, 2, 3])
        image = RANDOM.random((9, 7, 3))
        small = resized(image, (4, 5))
        expected = [(255 * small[..., c % 3] - 10 * c) / 2 / c for c in (1, 2, 3)]
        sample = transformer.preprocess("x", image)
        self.assertEqual(sample.dtype, np.float32)
        assert_allclose(sample, expected, atol=1e-4)
        assert_allclose(transformer.deprocess("x", sample[None]), small, atol=1e-6)

    def test_grey_goes_both_ways_and_the_image_is_left_alone(self):
        transformer = self.transformer(channels=1)
        transformer.set_mean("x", np.array([2]))
        image = PLANE.copy()
        for given in (image, image[..., None]):
            assert_array_equal(transformer.preprocess("x", given), [PLANE - 2])
        assert_array_equal(transformer.deprocess("x", PLANE[None, None]), PLANE[..., None] + 2)

    def test_a_mean_image_is_made_to_fit(self):
        large = RANDOM.random((3, 8, 8))
        fitted = resized(large.transpose(1, 2, 0), (4, 5)).transpose(2, 0, 1)
        for mean, expected in [
            (fitted, fitted),
            (large, fitted),
            (large[None], fitted),
            (large[0], fitted[[0, 0, 0]]),
            (np.full((3, 1, 1), 2), 2),
        ]:
            with self.subTest(mean.shape):
                transformer = self.transformer()
                transformer.set_mean("x", mean)
                sample = transformer.preprocess("x", np.zeros((4, 5, 3)))
                assert_allclose(-sample, expected, atol=1e-6)

    def test_mistakes_are_named(self):
        transformer = self.transformer()
        for words, call, *arguments in [
            ("not one of the net inputs: x", transformer.set_raw_scale, "y", 1),
            ("3 axes", transformer.set_transpose, "x", (0, 3, 1, 2)),
            ("3 channels", transformer.set_channel_swap, "x", (0, 1)),
            ("does not fit", transformer.set_mean, "x", np.zeros(2)),
            ("does not fit", transformer.set_mean, "x", np.zeros((4, 5, 3))),
        ]:
            with self.subTest(words), self.assertRaisesRegex(ValueError, words):
                call(*arguments)


class Messages(unittest.TestCase):
    def test_blobs(self):
        blob = caffe.io.array_to_blobproto(PLANE.T, diff=-PLANE.T)
        self.assertEqual((blob.shape.dim[:], blob.data[:3]), ([5, 4], [3, 8, 5]))
        assert_array_equal(caffe.io.blobproto_to_array(blob), PLANE.T)
        assert_array_equal(caffe.io.blobproto_to_array(blob, return_diff=True), -PLANE.T)
        Blob = caffe.io.caffe_pb2.BlobProto
        old = Blob(num=1, channels=2, height=1, width=1, double_data=[0.1, 2])
        assert_array_equal(caffe.io.blobproto_to_array(old), [[[[0.1]], [[2]]]])
        self.assertEqual(caffe.io.blobproto_to_array(Blob(data=[7])).shape, ())
        with self.assertRaisesRegex(ValueError, "2 values"):
            caffe.io.blobproto_to_array(Blob(data=[1, 2]))

    def test_vectors_of_blobs(self):
        content = caffe.io.arraylist_to_blobprotovector_str([PLANE, PLANE[0]])
        arrays = caffe.io.blobprotovector_str_to_arraylist(content)
        self.assertEqual([a.tolist() for a in arrays], [PLANE.tolist(), PLANE[0].tolist()])

    def test_datums(self):
        pixels = np.arange(6, dtype=np.uint8).reshape(3, 2, 1).T
        datum = caffe.io.array_to_datum(pixels, np.int64(0))
        self.assertEqual(datum.SerializeToString(), b"\x08\1\x10\2\x18\3\x22\6\0\2\4\1\3\5\x28\0")
        array = caffe.io.datum_to_array(datum)
        assert_array_equal(array, pixels)
        self.assertEqual((array.dtype, array.flags.writeable), (np.uint8, True))

        datum = caffe.io.array_to_datum(pixels / 2)
        self.assertFalse(datum.HasField("label"))
        assert_array_equal(caffe.io.datum_to_array(datum), pixels / 2)

    def test_mistakes_with_datums_are_named(self):
        with self.assertRaisesRegex(ValueError, "channels x height x width"):
            caffe.io.array_to_datum(PLANE)
        with self.assertRaisesRegex(TypeError, "integer"):
            caffe.io.array_to_datum(PLANE[None], 0.5)
        with self.assertRaisesRegex(ValueError, "image file"):
            caffe.io.datum_to_array(caffe.io.caffe_pb2.Datum(encoded=True, data=b"\xff\xd8"))
