"""`caffe` and `doppio` name one implementation, which loads no more than it needs."""

import re
import sys

import caffe
import doppio
from workspace import ROOT, Workspace

SUBMODULES = ["classifier", "coord_map", "detector", "draw", "io", "net_spec", "proto"]
OPTIONAL = ["google.protobuf", "PIL", "pydot", "scipy", "tifffile"]


class Imports(Workspace):
    def output_of(self, script, without=()):
        """Runs `script` in a new interpreter, in which importing any of `without` fails."""
        blocked = f"import sys; sys.modules.update(dict.fromkeys({[*without]}))"
        self.write("script.py", f"{blocked}\n{script}")
        return self.run_program(f"{sys.executable} -B script.py").stdout.strip()

    def test_each_name_is_one_object(self):
        self.assertLessEqual({"Net", "NetSpec", "Classifier", "layers"}, {*doppio.__all__})
        for name in [*doppio.__all__, *SUBMODULES]:
            self.assertIs(getattr(caffe, name), getattr(doppio, name))
            self.assertIn(name, dir(caffe))
        self.assertFalse(hasattr(caffe, "absent"))

    def test_each_form_of_import_works_as_the_first(self):
        for statement, expected in [
            *((f"import caffe.{name} as it", name) for name in SUBMODULES),
            ("import caffe; it = caffe.proto.caffe_pb2", "proto.caffe_pb2"),
            ("import caffe; it = caffe.io.caffe_pb2", "proto.caffe_pb2"),
            ("import caffe; it = caffe._caffe.Net", "Net"),
            ("import caffe.proto.caffe_pb2 as it", "proto.caffe_pb2"),
            ("from caffe.proto import caffe_pb2 as it", "proto.caffe_pb2"),
            ("from caffe.proto.caffe_pb2 import *; it = Datum", "proto.caffe_pb2.Datum"),
            ("from caffe.pycaffe import SGDSolver as it", "SGDSolver"),
            ("from caffe._caffe import Net as it", "Net"),
            ("from caffe import *; it = io", "io"),
        ]:
            with self.subTest(statement):
                script = f"{statement}\nimport doppio\nprint(it is doppio.{expected})"
                self.assertEqual(self.output_of(script), "True")

    def test_a_net_needs_only_numpy(self):
        self.write("net.prototxt", 'input: "x" input_shape { dim: 2 }')
        script = "from caffe import *\nprint(Net('net.prototxt', TEST).inputs)"
        self.assertEqual(self.output_of(script, without=OPTIONAL), "['x']")

    def test_pure_python_needs_neither_the_extension_nor_the_name_caffe(self):
        script = """import doppio
print(doppio.layers.Input().to_proto().layer[0].name, doppio.io.array_to_datum([[[1]]]).width)"""
        self.assertEqual(self.output_of(script, without=["doppio._core", "caffe"]), "Input1 1")

    def test_versions(self):
        self.assertEqual(caffe.__version__, "1.0.0")
        version = re.search(r"Doppio VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
        self.assertEqual(doppio.__version__, version)
