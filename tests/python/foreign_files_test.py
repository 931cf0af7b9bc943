"""What caffe import and --weights refuse. It needs only the programs, as sanitizers do."""

import os
import random
import subprocess

import numpy as np
import onnx
from onnx_models import classifier, framed, model_of, safetensors_of, tensors_of
from workspace import ENVIRONMENT, Workspace

IMPORT = "caffe import --model=in/model.onnx --output=net.prototxt"


def with_tensor(**fields):
    model = model_of("y = Conv(x, w)")
    external = fields.pop("external", {})
    tensor = model.graph.initializer.add(
        **{"name": "w", "data_type": 1, "dims": [4, 4, 1, 1]} | fields
    )
    for key, value in external.items():
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key=key, value=value)
    return model


def entry(shape=(2,), offsets=(0, 8), dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


class ForeignFiles(Workspace):
    def setUp(self):
        super().setUp()
        (self.folder / "in").mkdir()

    def save(self, model):
        content = model if isinstance(model, bytes) else model.SerializeToString()
        (self.folder / "in/model.onnx").write_bytes(content)

    def assert_model_refused(self, model, *parts):
        with self.subTest(parts[0]):
            self.save(model)
            self.assert_refused(IMPORT, "in/model.onnx", *parts)
            self.assertEqual(list(self.folder.glob("net.*")), [])

    def test_names_all_unknown_operators_at_once(self):
        self.assert_model_refused(
            model_of(
                "a = Sin(x) b = Sin(a) c = Einsum(b) d = Floor(c) e = Relu<odd = 1>(d)"
                " y = com.example.Relu(e) unused = Cos(x)"
            ),
            "imported: Einsum (1 node), Floor of the data (1 node), Relu with odd (1 node), "
            "Sin (2 nodes), com.example.Relu (1 node)\n",
        )

    def test_refuses_what_no_layers_can_express(self):
        for model, cause in [
            (model_of("y = Erf(x)"), "not a part of a GELU"),
            (model_of("y = MatMul(x, x)"), 'node "y" (MatMul): "x" is computed from the data'),
            (model_of("y = Transpose(x)"), "moves the batch's axis"),
            (model_of("y = ReduceMean(x)"), "reduces over the batch"),
            (model_of("y = Reshape(x, s)", s=[1, -1]), "merges the samples"),
            (model_of("y = Cast<to = 7>(x)"), "makes integers"),
            (model_of("s = Size(x) n = Cast<to = 1>(s) y = Div(x, n)"), "size of its batch"),
            (model_of('y = Resize<mode = "cubic">(x, "", s)', s=[1.0] * 4), 'mode is "cubic"'),
            (model_of('y = Resize(x, "", s)', s=[1.0, 1.0, 1.7, 1.7]), "other nearest pixels"),
            (model_of("y = Relu(x)", opset=6), "version 6"),
        ]:
            self.assert_model_refused(model, cause)

    def test_refuses_damaged_and_oversized_models(self):
        whole = classifier().SerializeToString()
        huge = 2**40
        for model, cause in [
            (b"", "an empty file"),
            (b"<html>Not found</html>", "a web page"),
            (b"PK\3\4" + bytes(26) + b"model/data.pkl", "a PyTorch checkpoint"),
            (whole[: len(whole) // 2], "cut short or damaged"),
            (b"\x08\x09\x3a\x80\x80\x80\x02" + b"\x0a\x00" * 2**21, "more than 2000000 names"),
            (with_tensor(raw_data=bytes(60)), "do not fill its shape"),
            (with_tensor(dims=[huge, huge]), "has the shape"),
            (with_tensor(dims=[-1]), "has the shape -1"),
            (with_tensor(data_type=8), "type of element"),
            (model_of("y = Relu(x)", f"1, {huge}"), 'input "x" is'),
            (model_of("y = Add(x, a) a = Neg(y)"), 'nothing before it gives "a"'),
            (model_of("a, b = Dropout(x) y = Relu(b)"), "takes a result that no layer gives"),
            (model_of("y = Conv(x)"), "lacks input 1"),
            (
                model_of("y = Conv<strides = [0, 1]>(x, w)", w=(4, 4, 1, 1)),
                "strides needs 2 values",
            ),
            (model_of("y = Reshape(x, s)", s=[0, huge, huge]), "does not fill the shape"),
            (model_of("a = ConstantOfShape(s) y = Add(x, a)", s=[2**30]), "many times the size"),
            (model_of("y = LRN<size = 2>(x)"), "a net that cannot run"),
        ]:
            self.assert_model_refused(model, cause)
        self.save(whole)
        os.truncate(self.folder / "in/model.onnx", 2**31 + 1)
        self.assert_refused(IMPORT, "over 2 GB")

    def test_reads_external_data_only_within_the_models_folder(self):
        for name in ("outside", "in/inside"):
            (self.folder / name).write_bytes(bytes(64))
        (self.folder / "in/link").symlink_to("../outside")
        (self.folder / "in/up").symlink_to("..")
        os.mkfifo(self.folder / "in/pipe")
        for location in (
            "../outside",
            str(self.folder / "outside"),
            "link",
            "up/outside",
            "inside\0",
        ):
            self.assert_model_refused(
                with_tensor(external={"location": location}), "outside the model's folder"
            )
        for location in ("missing", "pipe", "", "."):
            self.assert_model_refused(
                with_tensor(external={"location": location}), "cannot be read"
            )
        for fields in ({"offset": "1"}, {"offset": "-1"}, {"offset": "9" * 30}, {"length": "8"}):
            self.assert_model_refused(
                with_tensor(external={"location": "inside"} | fields), "does not hold it"
            )
        twice = with_tensor(external={"location": "inside"})
        twice.graph.initializer.append(twice.graph.initializer[0])
        self.assert_model_refused(twice, "overlaps another")
        self.save(with_tensor(external={"location": "inside"}))
        self.run_program(IMPORT)

    def test_survives_changed_numbers_and_wires(self):
        """Each model is imported or refused, and never brings the program down."""
        seeded = random.Random(1)
        numbers = [0, 1, 2, 3, -1, -2, -5, 2**20, 2**31, 2**63 - 1, -(2**63)]
        original = model_of(
            """a = Conv<group = 2, pads = [0, 1, 1, 0], strides = [1, 1], dilations = [1, 1]>(x, w)
            b = AveragePool<kernel_shape = [2, 2], strides = [1, 1], pads = [0, 0, 1, 1]>(a)
            c = Pad(b, pads) s = Shape<start = 1>(c) t = Slice(s, zero, two, zero, one)
            u = Gather<axis = 0>(t, zero) v = Concat<axis = 0>(zero, u, minus) d = Reshape(c, v)
            e = Transpose<perm = [0, 2, 1]>(d) f, g = Split<axis = 2>(e, sizes) h = Mul(f, g)
            i = ReduceMean<keepdims = 0>(h, one) y = Softmax<axis = 1>(i)""",
            w=(4, 2, 2, 2),
            pads=[0, 0, 1, 0, 0, 0, 0, 1],
            **{"zero": [0], "one": [1], "two": [2], "minus": [-1], "sizes": [2, 2]},
        )
        statuses = []
        for _ in range(int(os.environ.get("DOPPIO_MUTATIONS", 100))):
            model = onnx.ModelProto.FromString(original.SerializeToString())
            node, tensor = (
                seeded.choice(model.graph.node),
                seeded.choice(model.graph.initializer[1:]),
            )
            if seeded.random() < 0.3:
                values = np.frombuffer(tensor.raw_data, np.int64).copy()
                values[seeded.randrange(len(values))] = seeded.choice(numbers)
                tensor.raw_data = values.tobytes()
            elif node.attribute and seeded.random() < 0.7:
                attribute = seeded.choice(node.attribute)
                attribute.i = seeded.choice(numbers)
                attribute.ints[:1] = seeded.choices(numbers, k=seeded.choice([0, 1, 1, 1, 2]))
            else:
                node.input[seeded.randrange(len(node.input))] = seeded.choice(
                    ["", "x", "w", "one", "s"]
                )
            self.save(model)
            done = subprocess.run(
                IMPORT.split(), cwd=self.folder, env=ENVIRONMENT, capture_output=True, timeout=600
            )
            self.assertTrue(done.returncode == 0 or b"fix: " in done.stderr, f"{done}\n{model}")
            statuses.append(done.returncode)
        self.assertEqual(set(statuses), {0, 1})

    def test_refuses_damaged_and_oversized_safetensors(self):
        self.save(classifier())
        self.run_program(IMPORT)
        tensors = tensors_of(classifier())
        whole = safetensors_of(tensors)
        del tensors["bn.running_var"]
        for content, cause in [
            (whole[:-1], "lies outside the file"),
            (whole[:40], "its header claims"),
            (bytes([255] * 6 + [0, 0]) + b"{}", "its header claims 281474976710655 bytes"),
            (framed(b'{"a": '), "not valid JSON"),
            (framed(b'{"a": ' + b"[" * 400_000), "beyond the limits"),
            (framed({"a": 1}), "lacks a valid dtype"),
            (framed({"a": entry(shape=[-2])}, bytes(8)), "lacks a valid dtype"),
            (framed({"a": entry(shape=[2**62, 2**62])}, bytes(8)), "but 8 bytes of F32"),
            (framed({"a": entry(offsets=[8, 0])}, bytes(8)), "lies outside the file"),
            (framed({"a": entry(), "b": entry()}, bytes(8)), "overlaps another"),
            (framed({"fc.weight": entry([8], dtype="I8")}, bytes(8)), "has the type I8"),
            (framed({"module.fc.weight": entry()}, bytes(8)), "It has weights for module.fc"),
            (framed({"conv.weight": entry()}, bytes(8)), "blob 0 is 2 in this file but 16x3x5x5"),
            (safetensors_of(tensors), 'BatchNorm "bn" do not match'),
        ]:
            with self.subTest(cause):
                (self.folder / "weights").write_bytes(content)
                self.assert_refused(
                    "caffe time --model=net.prototxt --weights=weights", "weights: error", cause
                )

    def test_replaces_only_its_own_unchanged_files(self):
        self.save(classifier())
        for name in ("net.prototxt", "net.caffemodel"):
            self.write(name, "mine")
            self.assert_refused(IMPORT, name, "earlier import")
            self.assertEqual(self.read(name), "mine")
            (self.folder / name).unlink()
        self.run_program(IMPORT)
        self.run_program(IMPORT)
        self.assertEqual(list(self.folder.glob("*.earlier-*")), [])
        edited = self.read("net.prototxt").replace("num_output: 5", "num_output: 2")
        self.write("net.prototxt", edited)
        self.run_program(IMPORT)
        self.assertEqual(self.read("net.prototxt.earlier-1"), edited)
        self.assert_refused("caffe check --model=in/model.onnx", "an ONNX model", "caffe import")
