"""coord_map, against where a real net moves a point."""

import caffe
import numpy as np
from caffe import coord_map
from caffe import layers as L
from workspace import Workspace

ONES = {"num_output": 1, "bias_term": False, "weight_filler": {"value": 1}}


def centre_of(plane):
    return [(plane * index).sum() / plane.sum() for index in np.indices(plane.shape)]


class Maps(Workspace):
    def test_a_crop_puts_a_point_back_where_it_was(self):
        n = caffe.NetSpec()
        n.data = L.Input(shape={"dim": [1, 1, 24, 24]})
        wide = L.Convolution(n.data, kernel_size=3, dilation=2, pad_h=7, pad_w=5, **ONES)
        small = L.Pooling(L.ReLU(wide), pooling_param={"kernel_size": 3, "stride": 3, "pool": 1})
        n.up = L.Deconvolution(small, convolution_param={"kernel_size": 5, "stride": 3, **ONES})
        n.out = coord_map.crop(n.up, n.data)
        self.assertEqual(n.out.fn.params, {"crop_param": {"axis": 2, "offset": [6, 4]}})
        np.testing.assert_allclose(coord_map.coord_map_from_to(n.out, n.data)[2], 0, atol=1e-9)

        self.write("net.prototxt", str(n.to_proto()))
        net = caffe.Net(str(self.folder / "net.prototxt"), caffe.TEST)
        net.blobs["data"].data[0, 0, 11, 13] = 1
        np.testing.assert_allclose(centre_of(net.forward()["out"][0, 0]), [11, 13], atol=1e-4)

    def test_maps_between_branches(self):
        data = L.Input()
        half = L.Pooling(data, kernel_size=2, stride=2)
        valid = L.Convolution(data, kernel_size=[3, 5, 7])
        # Position 0 of `half` is 0.5 of `data`, which `valid` shifts by 1, 2 and 3.
        axis, scale, shift = coord_map.coord_map_from_to(half, valid)
        self.assertEqual((axis, [*scale], [*shift]), (1, [2], [-0.5, -1.5, -2.5]))
        self.assertEqual(coord_map.crop(L.ReLU(data), data).fn.params["crop_param"]["offset"], [0])

    def test_what_cannot_be_cropped(self):
        data = L.Input()
        for error, words, top in [
            (AssertionError, "scale", L.Pooling(data, kernel_size=2, stride=2)),
            (AssertionError, "not whole", L.Convolution(data, kernel_size=2, pad=2)),
            (AssertionError, "negative", L.Convolution(data, kernel_size=3)),
            (RuntimeError, "not connected", L.InnerProduct(data)),
            (RuntimeError, "not connected", L.Pooling(data, global_pooling=True)),
            (coord_map.AxisMismatchException, "axis", L.Crop(L.Crop(data, data, axis=1), data)),
        ]:
            with self.subTest(words), self.assertRaisesRegex(error, words):
                coord_map.crop(top, data)

    def test_a_deep_residual_net(self):
        top = data = L.Input()
        for _ in range(1200):
            top = L.Eltwise(L.Convolution(top, kernel_size=3, pad=1), top)
        top = L.Convolution(top, kernel_size=1, pad=4)
        self.assertEqual(coord_map.coord_map_from_to(top, data), (1, 1, -4))
