"""Drawing a NetParameter with Graphviz."""

import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pydot

from .proto import caffe_pb2

LAYER_STYLE_DEFAULT = {"shape": "record", "style": "filled", "fillcolor": "#6495ED"}
NEURON_LAYER_STYLE = {"shape": "record", "style": "filled", "fillcolor": "#90EE90"}
BLOB_STYLE = {"shape": "octagon", "style": "filled", "fillcolor": "#E0E0E0"}

_CONVOLUTIONS = ("Convolution", "Deconvolution")
_WEIGHTED = (*_CONVOLUTIONS, "InnerProduct")
_COLORS = dict.fromkeys(_CONVOLUTIONS, "#FF5050") | {
    "Pooling": "#FF9900",
    "InnerProduct": "#CC33FF",
}
_NO_LABEL = '""'


def _escape(text: str | bytes) -> str:
    """Makes Graphviz show `text` as it is, rather than as fields, entities or escapes."""
    if isinstance(text, bytes):  # protobuf's way with a string that is not UTF-8.
        text = text.decode(errors="backslashreplace")
    visible = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    return re.sub(r'[\\"{}|<>]', r"\\\g<0>", visible).replace("&", "&amp;")


def get_pooling_types_dict() -> dict[int, str]:
    return {number: name for name, number in caffe_pb2.PoolingParameter.PoolMethod.items()}


def get_edge_label(layer: Any) -> str:
    """Returns what stands beside a layer's tops: the batch size or the number of outputs."""
    if layer.type == "Data":
        return f"Batch {layer.data_param.batch_size}"
    if layer.type == "InnerProduct":
        return str(layer.inner_product_param.num_output)
    return str(layer.convolution_param.num_output) if layer.type in _CONVOLUTIONS else _NO_LABEL


def get_layer_lr_mult(layer: Any) -> tuple[float, float]:
    """Returns lr_mult of the weights and of the bias."""
    if layer.type not in _WEIGHTED or len(layer.param) > 2:
        raise ValueError(f'layer "{layer.name}" ({layer.type}) is not one of weights and a bias')
    weights, bias, *_ = [*(spec.lr_mult for spec in layer.param), 1.0, 1.0]
    return weights, bias


def _window_lines(settings: Any) -> Iterator[str]:
    for field, default in [("kernel_size", 1), ("stride", 1), ("pad", 0)]:
        value, stem = getattr(settings, field), field.removesuffix("_size")
        if settings.HasField(f"{stem}_h") or settings.HasField(f"{stem}_w"):
            sizes = [getattr(settings, f"{stem}_{axis}") for axis in "hw"]
        else:
            sizes = [value] if isinstance(value, int) else list(value) or [default]
        shown = sizes if len({*sizes}) > 1 else sizes[:1]
        yield f"{field.replace('_', ' ')}: {'x'.join(map(str, shown))}"


def get_layer_label(layer: Any, rankdir: str, display_lrm: bool = False) -> str:
    """Returns a layer's label in DOT, with its quotes."""
    kind = _escape(layer.type)
    details: list[str] = []
    if layer.type == "Pooling":
        kind += f" {get_pooling_types_dict()[layer.pooling_param.pool]}"
        details += _window_lines(layer.pooling_param)
    elif layer.type in _CONVOLUTIONS:
        details += _window_lines(layer.convolution_param)
    if display_lrm and layer.type in _WEIGHTED and any(rates := get_layer_lr_mult(layer)):
        details.append(f"lr mult: {rates[0]:.1f}, {rates[1]:.1f}")
    # A label grows across the direction in which the net flows.
    separator = " " if rankdir in ("TB", "BT") else r"\n"
    text = separator.join([_escape(layer.name), f"({kind})", *details])
    return f'"{text}"'


def choose_color_by_layertype(layertype: str) -> str:
    return _COLORS.get(layertype, LAYER_STYLE_DEFAULT["fillcolor"])


def _is_in_phase(layer: Any, phase: int) -> bool:
    """Stages and levels are unknown here, so a layer is left out only if none could bring it in."""
    if layer.include and layer.exclude:
        raise ValueError(f'layer "{layer.name}" has both include and exclude')
    if layer.include:
        return any(not rule.HasField("phase") or rule.phase == phase for rule in layer.include)
    return caffe_pb2.NetStateRule(phase=phase) not in list(layer.exclude)


def _from_v1(old: Any) -> Any:
    """Returns what a drawing shows of a layer in the old form, `layers { ... }`."""
    kind = caffe_pb2.V1LayerParameter.LayerType.Name(old.type).title().replace("_", "")
    shown = caffe_pb2.LayerParameter.DESCRIPTOR.fields_by_name.keys()
    fields = {field.name: value for field, value in old.ListFields() if field.name in shown}
    rates = [caffe_pb2.ParamSpec(lr_mult=rate) for rate in old.blobs_lr]
    return caffe_pb2.LayerParameter(**fields | {"type": kind, "param": rates, "blobs": []})


def get_pydot_graph(
    caffe_net: Any,
    rankdir: str,
    label_edges: bool = True,
    phase: int | None = None,
    display_lrm: bool = False,
) -> pydot.Dot:
    """Returns the graph of the layers of `phase`, or of all. `rankdir` is LR, RL, TB or BT."""
    if rankdir not in ("LR", "RL", "TB", "BT"):
        raise ValueError(f"rankdir must be LR, RL, TB or BT, but is {rankdir!r}")
    title = _escape(caffe_net.name or "Net")
    graph = pydot.Dot(f'"{title}"', graph_type="digraph", rankdir=rankdir)
    # Nodes are numbered, and users' names appear only in labels, where they cannot be syntax.
    numbers: dict[tuple[str, str], str] = {}

    def node(kind: str, label: str, style: dict[str, Any]) -> str:
        if (kind, label) not in numbers:
            numbers[kind, label] = f"{kind}{len(numbers)}"
            graph.add_node(pydot.Node(numbers[kind, label], label=label, **style))
        return numbers[kind, label]

    def blob(name: str) -> str:
        return node("blob", f'"{_escape(name)}"', BLOB_STYLE)

    for layer in [*caffe_net.layer, *map(_from_v1, caffe_net.layers)]:
        if phase is not None and not _is_in_phase(layer, phase):
            continue
        if len(layer.top) == 1 and list(layer.top) == list(layer.bottom):
            style = NEURON_LAYER_STYLE
        else:
            style = LAYER_STYLE_DEFAULT | {"fillcolor": choose_color_by_layertype(layer.type)}
        box = node("layer", get_layer_label(layer, rankdir, display_lrm), style)
        for name in layer.bottom:
            graph.add_edge(pydot.Edge(blob(name), box, label=_NO_LABEL))
        label = get_edge_label(layer) if label_edges else _NO_LABEL
        for name in layer.top:
            graph.add_edge(pydot.Edge(box, blob(name), label=label))
    return graph


def draw_net(
    caffe_net: Any,
    rankdir: str,
    ext: str = "png",
    phase: int | None = None,
    display_lrm: bool = False,
) -> bytes:
    """Returns the picture in the format `ext`. "raw" is the DOT text, and needs no Graphviz."""
    graph = get_pydot_graph(caffe_net, rankdir, phase=phase, display_lrm=display_lrm)
    source = graph.to_string().encode()
    if ext == "raw":
        return source
    # pydot's own `create` prints Graphviz's complaint and then fails an assertion.
    try:
        done = subprocess.run(["dot", f"-T{ext}"], input=source, capture_output=True)
    except FileNotFoundError:
        raise FileNotFoundError(
            'drawing needs the program "dot", which is not on the PATH\n'
            "  fix: install Graphviz, as with `apt install graphviz`"
        ) from None
    if done.returncode != 0:
        complaint = done.stderr.decode(errors="replace").strip()
        raise RuntimeError(f'Graphviz could not draw the net as "{ext}": {complaint}')
    return done.stdout


def draw_net_to_file(
    caffe_net: Any,
    filename: str | os.PathLike[str],
    rankdir: str = "LR",
    phase: int | None = None,
    display_lrm: bool = False,
) -> None:
    """Writes the picture in the format that the name's extension gives."""
    path = Path(filename)
    if not path.suffix:
        raise ValueError(f"{path}: the name needs an extension, such as .png, .svg or .pdf")
    path.write_bytes(draw_net(caffe_net, rankdir, path.suffix[1:].lower(), phase, display_lrm))
