"""caffe import, and foreign files as weights, judged by ONNX Runtime."""

import itertools
import re

import caffe
import numpy as np
import onnx
import onnxruntime
from onnx_models import classifier, model_of, safetensors_of, tensors_of
from workspace import MODEL, Workspace

onnxruntime.set_default_logger_severity(3)  # It doubts its own shapes of rounded poolings.
# The layers of BVLC Caffe 1.0 that an imported net may have.
STOCK_TEXT = """AbsVal BatchNorm Bias BNLL Concat Convolution Crop Deconvolution Dropout Eltwise
ELU Exp Flatten InnerProduct Input Log LRN Pooling Power PReLU Reduction ReLU Reshape Scale
Sigmoid Silence Slice Softmax Split TanH Tile"""
STOCK = STOCK_TEXT.split()
W = (4, 4, 3, 3)
LAST = "a = Transpose<perm = [0, 2, 3, 1]>(x)"
FIRST = "y = Transpose<perm = [0, 3, 1, 2]>(z)"
GELU = "a = Div(x, root) b = Erf(a) c = Add(b, one)"
GELU_CONSTANTS = {"root": 2**0.5, "one": 1.0, "half": 0.5}


def resize(attributes, **given):
    return model_of(
        f'y = Resize<{attributes}>(x, "", {"" if "scales" in given else ", "}'
        + f"{next(iter(given))})",
        **given,
    )


# Each takes x, which is N x 4 x 9 x 8 unless it says otherwise.
IN_STOCK_LAYERS = {
    "groups, strides, dilation": model_of(
        "y = Conv<group = 2, strides = [2, 1], dilations = [1, 2], pads = [1, 2, 1, 2]>(x, w, b)",
        w=(6, 2, 3, 2),
        b=(6,),
    ),
    "uneven padding": model_of("y = Conv<strides = [2, 2], pads = [0, 2, 1, 0]>(x, w)", w=W),
    "TensorFlow's padding": model_of(
        'y = Conv<strides = [2, 2], auto_pad = "SAME_UPPER">(x, w)', w=W
    ),
    "one spatial axis": model_of("y = Conv<pads = [1, 1]>(x, w)", "N, 4, 9", w=(2, 4, 3)),
    "output padding": model_of(
        "y = ConvTranspose<group = 2, strides = [2, 3], pads = [1, 0, 1, 0],"
        " output_padding = [1, 2]>(x, w, b)",
        w=(4, 3, 3, 3),
        b=(6,),
    ),
    "Gemm": model_of(
        "a = Flatten(x) y = Gemm<alpha = 0.5, beta = 2.0>(a, w, b)", w=(288, 3), b=(1, 3)
    ),
    "MatMul on the last axis": model_of("a = MatMul(x, w) y = Add(a, b)", w=(8, 3), b=(3,)),
    "MatMul on the channels": model_of(
        f"{LAST} m = MatMul(a, w) z = Add(b, m) {FIRST}", w=(4, 3), b=(3,)
    ),
    "ReLU6": model_of("a = Mul(x, k) y = Clip(a, low, high)", k=5.0, low=0.0, high=6.0),
    "Clip's attributes": model_of("y = Clip<min = -0.5, max = 0.25>(x)", opset=9),
    "Max and Min": model_of(
        "a = Max(x, low) b = Min(high, a) c = Neg(x) y = Max(b, c)", low=-0.5, high=1.0
    ),
    "hard functions": model_of(
        "a = Mul(x, k) b = HardSwish(a) c = HardSigmoid<alpha = 0.3>(a) y = Sum(b, c, x)", k=3.0
    ),
    "hard swish as a product": model_of("a = HardSigmoid<alpha = 0.16666667>(x) y = Mul(x, a)"),
    "SiLU": model_of("a = Sigmoid(x) y = Mul(a, x)"),
    "functions": model_of(
        "a = Elu<alpha = 0.5>(x) b = LeakyRelu(a) c = Tanh(b) d = Softplus(c) e = Log(d) f = Exp(e)"
        " g = Sqrt(f) h = Reciprocal(g) i = Pow(h, k) j = Dropout(i) y = Abs(j)",
        k=3.0,
    ),
    "PRelu": model_of("y = PRelu(x, w)", w=(4, 1, 1)),
    "constants on either side": model_of(
        "a = Sub(m, x) b = Div(a, var) c = Mul(b, w) d = Exp(c) y = Div(m, d)",
        m=(1, 4, 1, 1),
        var=(4, 1, 8),
        w=(9, 1),
    ),
    "squeeze and excitation": model_of(
        "a = ReduceMean(x, axes) b = Sigmoid(a) c = Mul(b, x) d = GlobalMaxPool(x) y = Sub(c, d)",
        axes=[-1, -2],
    ),
    "a row times a column": model_of(
        "a = ReduceSum(x, last) b = Slice(x, one, two, two) y = Mul(a, b)",
        last=[3],
        one=[1],
        two=[2],
    ),
    "norms without their axes": model_of(
        "a = ReduceL2<keepdims = 0>(x, last) y = ReduceMax<keepdims = 0>(a, last)", last=[-1]
    ),
    "a channel shuffle by shapes": model_of(
        """s = Shape(x) n = Slice(s, zero, one) c = Gather(s, one) h = Div(c, two)
        r = Slice(s, two, end) t = Concat<axis = 0>(n, two, h, r) a = Reshape(x, t)
        b = Transpose<perm = [0, 2, 1, 3, 4]>(a) y = Reshape(b, s)""",
        "N, 6, 3, 2",
        zero=[0],
        one=[1],
        two=[2],
        end=[2**63 - 1],
    ),
    "padding by shapes": model_of(
        """z = ConstantOfShape<value = int64[1] {0}>(four) j = Concat<axis = 0>(p, z)
        k = Reshape(j, pairs) l = Slice(k, minus, low, zero, minus) n = Transpose(l)
        o = Reshape(n, minus) y = Pad(x, o)""",
        four=[4],
        p=[1, 2, 0, -1],
        pairs=[-1, 2],
        minus=[-1],
        low=[-(2**63) + 1],
        zero=[0],
    ),
    "cuts": model_of(
        "a, b, c = Split<axis = 1>(x, sizes) d = Gather<axis = 1>(b, one) e = Unsqueeze(d, axes)"
        " y = Concat<axis = -1>(e, a)",
        sizes=[1, 2, 1],
        one=1,
        axes=[1],
    ),
    "Softmax and LRN": model_of("a = LRN<size = 3, bias = 2.0, alpha = 0.5>(x) y = Softmax(a)"),
    "LogSoftmax": model_of("y = LogSoftmax<axis = 1>(x)"),
    "the older LogSoftmax": model_of("y = LogSoftmax<axis = 2>(x)", opset=11),
    "the older Softmax": model_of("y = Softmax<axis = 2>(x)", opset=11),
    "nearest": resize('mode = "nearest"', scales=[1.0, 1.0, 3.0, 3.0]),
    "bilinear": resize('mode = "linear"', scales=[1.0, 1.0, 2.0, 2.0]),
    "bilinear, odd": resize('mode = "linear"', scales=[1.0, 1.0, 3.0, 3.0]),
    "nothing": model_of("y = Identity(x)"),
    "a classifier": classifier(),
}
IN_OUR_LAYERS = {
    "Gelu": model_of('a = Gelu(x) y = Gelu<approximate = "tanh">(a)', opset=20),
    "Erf, halved last": model_of(f"{GELU} d = Mul(x, c) y = Mul(d, half)", **GELU_CONSTANTS),
    "Erf, halved first": model_of(f"{GELU} d = Mul(half, c) y = Mul(x, d)", **GELU_CONSTANTS),
    "LayerNorm of channels": model_of(
        f"{LAST} z = LayerNormalization(a, w, b) {FIRST}", w=(4,), b=(4,)
    ),
    "LayerNorm of planes": model_of(
        "y = LayerNormalization<axis = 2, epsilon = 0.1>(x, w)", w=(9, 8)
    ),
    "LayerNorm in steps": model_of(
        """m = ReduceMean<axes = [1]>(x) d = Sub(x, m) p = Pow(d, two) v = ReduceMean<axes = [1]>(p)
        e = Add(v, eps) s = Sqrt(e) n = Div(d, s) g = Mul(n, w) y = Add(g, b)""",
        opset=13,
        two=2.0,
        eps=0.01,
        w=(4, 1, 1),
        b=(4, 1, 1),
    ),
    "InstanceNorm": model_of("y = InstanceNormalization(x, w, b)", w=(4,), b=(4,)),
    "GroupNorm": model_of(
        "a = Reshape(x, groups) n = InstanceNormalization(a, ones, zeros)"
        " s = Shape(x) y = Reshape(n, s)",
        groups=[0, 2, -1],
        ones=[1.0, 1.0],
        zeros=[0.0, 0.0],
    ),
    "reflection": model_of('y = Pad<mode = "reflect">(x, p)', p=[0, 0, 1, 2, 0, 0, 3, 0]),
    "a border": model_of("y = Pad(x, p, value, axes)", p=[1, 2], value=0.5, axes=[-1]),
    "corners": resize(
        'mode = "linear", coordinate_transformation_mode = "align_corners"',
        scales=[1.0, 1.0, 2.0, 2.0],
    ),
    "a broken factor": resize('mode = "linear"', scales=[1.0, 1.0, 1.5, 0.7]),
    "a reduction of channels": model_of("a = ReduceMean(x, one) y = Div(x, a)", one=[1]),
    "a transposed output": model_of(f"{LAST} y = Relu(a)"),
}


class Importing(Workspace):
    def load(self, model, flags=""):
        onnx.save(model, self.folder / "model.onnx")
        self.log = self.run_program(
            f"caffe import --model=model.onnx --output=net.prototxt {flags}"
        ).stderr
        return self.open("net.caffemodel")

    def open(self, weights, phase=caffe.TEST):
        return caffe.Net(
            str(self.folder / "net.prototxt"), phase, weights=str(self.folder / weights)
        )

    def types(self):
        return re.findall(r'name: "[^"]*" type: "(\w+)"', self.read("net.prototxt"))

    def assert_computes(self, net, model, bound=1e-5):
        x = np.random.default_rng(2).normal(size=(5, *net.blobs["x"].shape[1:])).astype(np.float32)
        session = onnxruntime.InferenceSession(model.SerializeToString())
        net.blobs["x"].reshape(*x.shape)
        self.assertEqual(net.outputs, ["y"])
        self.assert_close(net.forward(x=x)["y"], session.run(None, {"x": x})[0], bound)

    def test_keeps_to_stock_layers_where_they_can_do_the_work(self):
        for why, model in IN_STOCK_LAYERS.items():
            with self.subTest(why):
                self.assert_computes(self.load(model), model)
                self.assertLessEqual(set(self.types()), set(STOCK))
                self.assertNotRegex(self.read("net.prototxt"), "round_mode|count_include_pad")
                self.assertIn("BVLC Caffe 1.0 has all of its layers", self.log)
                self.assert_computes(self.load(model, "--stock_layers=false"), model)

    def test_lists_the_other_layers(self):
        for why, model in IN_OUR_LAYERS.items():
            with self.subTest(why):
                self.assert_computes(self.load(model), model, 1e-4)
                listed = re.findall(r"(\w+) \(\d+\)", self.log)
                self.assertEqual(set(listed), set(self.types()) - set(STOCK))
                self.assertTrue(listed)

    def test_pools_with_any_rounding_and_padding(self):
        windows = [
            (3, 2, [1, 1, 1, 1]),
            (2, 2, [0, 0, 0, 0]),
            (3, 2, [0, 1, 1, 0]),
            (2, 1, [0, 0, 1, 1]),
        ]
        windows += [(3, 3, [1, 0, 1, 0]), (4, 3, [2, 0, 0, 3]), (1, 2, [0, 0, 0, 0])]
        kinds = ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad = 1, "]
        nodes = [
            f"{kind}kernel_shape = [{size}, {size}], strides = [{step}, {step}],"
            f" pads = {pads}, ceil_mode = {up}>"
            for kind, (size, step, pads), up in itertools.product(kinds, windows, (0, 1))
        ]
        body = "".join(f"p{i} = {node}(x) f{i} = Flatten(p{i}) " for i, node in enumerate(nodes))
        joined = ", ".join(f"f{i}" for i in range(len(nodes)))
        model = model_of(f"{body} y = Concat<axis = 1>({joined})", opset=19)
        for flags in ("", "--stock_layers=false"):
            self.assert_computes(self.load(model, flags), model)

    def test_writes_one_layer_for_each_step_that_has_one(self):
        for why, expected in {
            "SiLU": ["Swish"],
            "hard swish as a product": ["HardSwish"],
            "a channel shuffle by shapes": ["ShuffleChannel"],
            "MatMul on the channels": ["Convolution"],
            "LayerNorm in steps": ["LayerNorm"],
            "GroupNorm": ["GroupNorm"],
            "a classifier": [
                "Convolution",
                "BatchNorm",
                "Scale",
                "ReLU",
                "Pooling",
                "InnerProduct",
            ],
        }.items():
            self.load((IN_STOCK_LAYERS | IN_OUR_LAYERS)[why], "--stock_layers=false")
            self.assertEqual(self.types(), ["Input", *expected])

    def test_frees_a_fixed_batch_size(self):
        body = "a = Reshape(x, s) b = Relu(a) y = Reshape(b, t)"
        free = model_of(body, s=[-1, 2, 72], t=[-1, 36, 8])
        for batch in (1, 2):
            fixed = model_of(body, f"{batch}, 4, 9, 8", s=[2 * batch, 2, -1], t=[batch, -1, 8])
            self.assert_computes(self.load(fixed), free)

    def test_takes_an_open_size_from_the_flag(self):
        model = model_of("y = Conv(x, w)", "N, 4, H, W", w=W)
        self.assert_computes(self.load(model, "--input_shape=x:1,4,6,7"), model)
        command = "caffe import --model=model.onnx --output=net.prototxt"
        self.assert_refused(command, 'leaves the size of input "x" open', "--input_shape=x:")
        self.assert_refused(f"{command} --input_shape=x:1,5,6,7", "do not fit its input of")

    def test_learns_weights_and_keeps_ties_but_not_preprocessing(self):
        self.load(
            model_of(
                "a = Mul(x, m) b = Conv(a, w) c = Conv(b, w) d = Mul(c, gain)"
                " y = GlobalAveragePool(d)",
                m=(4, 1, 1),
                w=W,
                gain=(4, 1, 1),
            )
        )
        self.write(
            "net.prototxt", self.read("net.prototxt").replace('top: "y"', 'top: "y" loss_weight: 1')
        )
        self.write(
            "solver.prototxt",
            f"net: '{self.folder}/net.prototxt' base_lr: 0.001 lr_policy: 'fixed'",
        )
        solver = caffe.SGDSolver(str(self.folder / "solver.prototxt"))
        solver.net.copy_from(str(self.folder / "net.caffemodel"))
        solver.net.blobs["x"].data[...] = 1
        before = {name: blobs[0].data.copy() for name, blobs in solver.net.params.items()}
        solver.step(1)
        after = {name: blobs[0].data for name, blobs in solver.net.params.items()}
        self.assertEqual(
            [name for name in before if (before[name] != after[name]).any()], ["b", "c", "d"]
        )
        np.testing.assert_array_equal(after["b"], after["c"])

    def test_reads_external_data_and_half_precision(self):
        model = classifier()
        onnx.save(
            classifier(), self.folder / "split.onnx", save_as_external_data=True, size_threshold=0
        )
        self.run_program("caffe import --model=split.onnx --output=net.prototxt")
        self.assert_computes(self.open("net.caffemodel"), model)
        weights = np.random.default_rng(1).normal(size=W).astype(np.float16)
        half = model_of("v = Cast<to = 1>(w) y = Conv(x, v)", w=weights)
        self.assert_computes(self.load(half), half)

    def test_loads_onnx_and_safetensors_as_weights(self):
        model = classifier()
        self.load(model)
        self.assert_computes(self.open("model.onnx"), model)
        tensors = tensors_of(model)
        for convert, bound in (
            (lambda a: a, 1e-5),
            (lambda a: a.astype(np.float64), 1e-5),
            (lambda a: a.astype(np.float16), 3e-3),
            (lambda a: (a.view(np.uint32) >> 16).astype(np.uint16), 3e-2),
        ):
            stored = {name: convert(array) for name, array in tensors.items()}
            stored["bn.num_batches_tracked"] = np.array(7)
            stored["fc.weight"] = stored["fc.weight"][..., None, None]  # As a convolution has it.
            (self.folder / "w.safetensors").write_bytes(safetensors_of(stored))
            self.assert_computes(self.open("w.safetensors"), model, bound)

    def test_statistics_move_as_in_pytorch(self):
        tensors = tensors_of(classifier())
        self.load(classifier())
        (self.folder / "w.safetensors").write_bytes(safetensors_of(tensors))
        for weights in ("net.caffemodel", "w.safetensors"):
            net = self.open(weights, caffe.TRAIN)
            net.forward(x=np.zeros(net.blobs["x"].shape, np.float32))
            sums, _, weight = (blob.data for blob in net.params["bn"])
            self.assert_close(sums / weight, 0.9 * tensors["bn.running_mean"])

    def test_imports_what_caffe_export_writes(self):
        self.make_store([(3, 8, 8)] * 4)
        self.write_job()
        self.train()
        self.run_program(f"caffe export {MODEL} --output=trained.onnx")
        self.run_program("caffe import --model=trained.onnx --output=again.prototxt")
        net = caffe.Net(
            str(self.folder / "again.prototxt"),
            caffe.TEST,
            weights=str(self.folder / "again.caffemodel"),
        )
        x = np.random.default_rng(1).uniform(0, 255, (1, 3, 8, 8)).astype(np.float32)
        session = onnxruntime.InferenceSession(self.folder / "trained.onnx")
        self.assert_close(net.forward(data=x)["prob"], session.run(None, {"data": x})[0])
