"""NetSpec, against prototxts written out in full."""

import copy
import unittest
from pathlib import Path
from unittest import mock

import caffe
import numpy as np
from caffe import layers as L
from caffe import net_spec
from caffe import params as P
from caffe.proto import caffe_pb2 as pb
from google.protobuf import text_format


class Specs(unittest.TestCase):
    def assert_net(self, net, text):
        self.assertEqual(net, text_format.Parse(text, pb.NetParameter()))

    def test_names_order_and_settings(self):
        n = caffe.NetSpec()
        n.data, n["label"] = L.Data(
            source="db", ntop=2, transform_param={"mean_value": [1, 2]}, include={"phase": pb.TEST}
        )
        n.conv = L.Convolution(n.data, kernel_size=3, param=[{"lr_mult": 1}, {}], name="first")
        n.relu = L.ReLU(n.conv, in_place=True)
        n.sum = L.Eltwise(L.Pooling(n.relu, pool=P.Pooling.AVE), L.Pooling(n.relu), loss_weight=2)
        n.quiet = L.Silence(n.label, ntop=0)
        self.assert_net(
            n.to_proto(),
            """layer { name: "data" type: "Data" top: "data" top: "label" include { phase: TEST }
              transform_param { mean_value: 1 mean_value: 2 } data_param { source: "db" } }
            layer { name: "first" type: "Convolution" bottom: "data" top: "conv"
              param { lr_mult: 1 } param {} convolution_param { kernel_size: 3 } }
            layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
            layer { name: "Pooling1" type: "Pooling" bottom: "conv" top: "Pooling1"
              pooling_param { pool: AVE } }
            layer { name: "Pooling2" type: "Pooling" bottom: "conv" top: "Pooling2" }
            layer { name: "sum" type: "Eltwise" bottom: "Pooling1" bottom: "Pooling2" top: "sum"
              loss_weight: 2 }
            layer { name: "quiet" type: "Silence" bottom: "label" }""",
        )

    def test_without_a_spec_names_are_made_up(self):
        a, b = L.Input(ntop=2)
        self.assert_net(
            caffe.to_proto(L.ReLU(b, in_place=True), L.Silence(a, ntop=0)),
            """layer { name: "Input1" type: "Input" top: "Input1" top: "Input2" }
            layer { name: "ReLU1" type: "ReLU" bottom: "Input2" top: "Input2" }
            layer { name: "Silence1" type: "Silence" bottom: "Input1" }""",
        )
        self.assertEqual(b.to_proto(), caffe.to_proto(a))

    def test_values_of_many_types(self):
        for settings, text in [
            ({"num_output": np.int64(2), "pad": (5 - 1) / 2}, "num_output: 2 pad: 2"),
            ({"kernel_size": (1, 2), "stride": np.array([3])}, "kernel_size: [1, 2] stride: 3"),
            ({"bias_term": 0, "group": True, "pad": []}, "bias_term: false group: 1"),
            ({"engine": "CAFFE"}, "engine: CAFFE"),
            ({"bias_filler": pb.FillerParameter(value=1)}, "bias_filler { value: 1 }"),
            ({"bias_filler": {"std": np.float32(2)}}, "bias_filler { std: 2 }"),
        ]:
            with self.subTest(text):
                (layer,) = L.Deconvolution(**settings).to_proto().layer
                expected = text_format.Parse(text, pb.ConvolutionParameter())
                self.assertEqual(layer.convolution_param, expected)
        data = pb.DataParameter()
        net_spec.assign_proto(data, "source", Path("db"))
        self.assertEqual(data.source, "db")

    def test_mistakes_name_the_layer_and_the_field(self):
        for error, words, settings in [
            (AttributeError, 'PoolingParameter has no field "kernel"', {"kernel": 2}),
            (TypeError, "pad: ", {"pad": 1.5}),
            (TypeError, "param: expected a dict", {"param": [1]}),
            (ValueError, "pooling_param: pool: .*MAX", {"pooling_param": {"pool": "MEAN"}}),
        ]:
            with self.subTest(words), self.assertRaisesRegex(error, f'"Pooling1".*{words}'):
                L.Pooling(**settings).to_proto()
        n = caffe.NetSpec()
        n.pair = L.Input(ntop=2)
        with self.assertRaisesRegex(TypeError, '"pair" is a tuple'):
            n.to_proto()
        with self.assertRaisesRegex(TypeError, "ReLU input 0 is not a Top"):
            L.ReLU(n.pair)
        loop = L.ReLU()
        loop.fn.inputs = [L.TanH(loop)]
        with self.assertRaisesRegex(ValueError, "its own top"):
            loop.to_proto()

    def test_a_spec_can_be_read_and_edited(self):
        n = caffe.NetSpec()
        n.a, n.b, n.c = L.Input(), L.Input(), L.Input()
        n.fc = L.InnerProduct(n.a, num_output=2, ntop=1)
        del n.b, n["c"]
        self.assertEqual((n.keys(), n.vals()), (["a", "fc"], [n.a, n.fc]))
        self.assertEqual(("a" in n, "b" in n, hasattr(n, "b")), (True, False, False))
        self.assertRaises(KeyError, lambda: n.b)
        twin = copy.deepcopy(n)
        n.update("fc", {"axis": 2})
        fn = n.fc.fn
        self.assertEqual((fn.type_name, fn.inputs, fn.tops), ("InnerProduct", (n.a,), (n.fc,)))
        self.assertEqual(fn.params, {"num_output": 2, "axis": 2})
        self.assertEqual(twin.fc.fn.params, {"num_output": 2})
        n.update = gate = L.Sigmoid(n.fc)
        self.assertIs(n.update, gate)

    def test_a_project_can_give_its_type_a_block(self):
        self.assertEqual(net_spec.param_name_dict()["HDF5Data"], "hdf5_data")
        with mock.patch.dict(net_spec._param_names, Mine="relu"):
            self.assertEqual(L.Mine(engine=1).to_proto().layer[0].relu_param.engine, 1)

    def test_depth_has_no_limit(self):
        top = L.Input()
        for _ in range(2000):
            top = L.Eltwise(L.ReLU(top), top)
        layers = top.to_proto().layer
        self.assertEqual((len(layers), layers[-1].bottom[:]), (4001, ["ReLU2000", "Eltwise1999"]))
