"""Small ONNX models and safetensors files, built by hand."""

import json
import re
import struct

import numpy as np
import onnx
from onnx import numpy_helper, parser


def model_of(body, shape="N, 4, 9, 8", opset=18, **constants):
    """`body` is ONNX's text, and makes y of x. A tuple stands for random values of that shape.

    Two underscores in a name stand for a dot.
    """
    random = np.random.default_rng(1)
    model = parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : {opset}]> g (float[{shape}] x) => (y) {{ {body} }}'
    )
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    for node in model.graph.node:
        node.input[:] = [name.replace("__", ".") for name in node.input]
    for name, value in constants.items():
        if isinstance(value, tuple):
            value = (
                random.uniform(0.5, 1.5, value) if "var" in name else random.normal(0, 0.5, value)
            )
        array = np.asarray(value)
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(array, name.replace("__", ".")))
    return model


def classifier(side=32, classes=5):
    """A net with PyTorch's names."""
    return model_of(
        """a = Conv<strides = [2, 2], pads = [2, 2, 2, 2]>(x, conv__weight)
        b = BatchNormalization(a, bn__weight, bn__bias, bn__running_mean, bn__running_var)
        c = Relu(b) d = GlobalAveragePool(c) e = Flatten(d)
        y = Gemm<transB = 1>(e, fc__weight, fc__bias)""",
        f"N, 3, {side}, {side}",
        conv__weight=(16, 3, 5, 5),
        **{f"bn__{part}": (16,) for part in ("weight", "bias", "running_mean", "running_var")},
        fc__weight=(classes, 16),
        fc__bias=(classes,),
    )


def tensors_of(model):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def framed(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def safetensors_of(tensors):
    """An array of uint16 stands for bfloat16."""
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, array in tensors.items():
        kind = re.sub(r"(.)\D*", r"\1", array.dtype.name).upper().replace("U16", "BF16")
        ends = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": kind, "shape": array.shape, "data_offsets": ends}
        data += array.tobytes()
    return framed(header, data)
