"""caffe_pb2."""

import pickle
import re
import struct
import unittest

from caffe.proto import caffe_pb2 as pb
from google.protobuf import descriptor_pool, text_format
from workspace import NET, ROOT

# As BVLC's pycaffe prints it.
TEXT = r"""name: "\303\251\"\'\n"
loss_weight: 1.0
loss_weight: 0.10000000149011612
loss_weight: 9.999999747378752e-06
loss_weight: inf
include {
  phase: TEST
}
propagate_down: false
relu_param {
}
"""


class Messages(unittest.TestCase):
    def test_has_all_that_the_schema_declares(self):
        schema = (ROOT / "proto/caffe.proto").read_text()
        names = re.findall(r"^(?:message|enum) (\w+)", schema, re.M)
        self.assertLessEqual({"V1LayerParameter", "SolverState", "Phase"}, {*names})
        for name in names:
            self.assertEqual(getattr(pb, name).DESCRIPTOR.full_name, f"caffe.{name}")

    def test_enums_and_defaults(self):
        self.assertEqual((pb.TRAIN, pb.TEST), (0, 1))
        self.assertEqual((pb.Phase.Value("TEST"), pb.Phase.Name(0)), (1, "TRAIN"))
        self.assertEqual((pb.PoolingParameter.AVE, pb.V1LayerParameter.CONVOLUTION), (1, 4))
        self.assertEqual(pb.SolverParameter.SolverMode.Value("GPU"), 1)
        self.assertEqual((pb.SolverParameter().type, pb.LRNParameter().local_size), ("SGD", 5))

    def test_reads_caffes_wire_format(self):
        blob = b"\x2a\x04" + struct.pack("<f", 1.5) + b"\x3a\x03\x0a\x01\x01"
        layer = b"\x0a\x02fc\x3a" + bytes([len(blob)]) + blob
        (read,) = pb.NetParameter.FromString(b"\xa2\x06" + bytes([len(layer)]) + layer).layer
        self.assertEqual(read.name, "fc")
        self.assertEqual((read.blobs[0].data[:], read.blobs[0].shape.dim[:]), ([1.5], [1]))

    def test_prints_as_pycaffe_does(self):
        layer = text_format.Parse(TEXT, pb.LayerParameter())
        self.assertEqual(layer.name, "é\"'\n")
        self.assertEqual(str(layer), TEXT)
        self.assertEqual(str(layer.include[0]), "phase: TEST\n")

    def test_survives_text_and_pickle(self):
        net = text_format.Parse(NET.replace("TRANSFORM", "scale: 0.1"), pb.NetParameter())
        self.assertEqual(text_format.Parse(str(net), pb.NetParameter()), net)
        self.assertEqual(pickle.loads(pickle.dumps(net)), net)

    def test_leaves_the_default_pool_to_a_projects_own_schema(self):
        with self.assertRaises(KeyError):
            descriptor_pool.Default().FindMessageTypeByName("caffe.NetParameter")
