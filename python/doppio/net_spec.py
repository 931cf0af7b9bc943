"""Writing nets in Python: `layers.ReLU(bottom)` makes a layer, and a `NetSpec` names the tops."""

import os
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from . import proto

# Layer types whose settings are in another type's block.
_BORROWED_BLOCKS = {
    "Deconvolution": "convolution",
    "Im2col": "convolution",
    "LSTM": "recurrent",
    "RNN": "recurrent",
}


def param_name_dict() -> dict[str, str]:
    """Maps a layer type to its block of settings, less "_param": "ReLU" to "relu"."""
    return {
        field.message_type.name.removesuffix("Parameter"): field.name.removesuffix("_param")
        for field in proto.caffe_pb2.LayerParameter.DESCRIPTOR.fields
        if field.name.endswith("_param")
    }


@cache
def _blocks() -> dict[str, str]:
    return param_name_dict() | _BORROWED_BLOCKS


def __getattr__(name: str) -> Any:
    """Supplies the names that need protobuf. Projects add their own types to `_param_names`."""
    if name == "_param_names":
        return _blocks()
    if name == "caffe_pb2":
        return proto.caffe_pb2
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def assign_proto(proto: Any, name: str, val: Any) -> None:
    """Sets a field of a message. A dict fills a message; a list or one value extends a list."""
    field = proto.DESCRIPTOR.fields_by_name.get(name)
    if field is None:
        raise AttributeError(f'{proto.DESCRIPTOR.name} has no field "{name}"')
    target = getattr(proto, name)
    if isinstance(val, np.ndarray | np.generic):
        val = val.tolist()
    try:
        if hasattr(target, "extend"):
            is_many = isinstance(val, Iterable) and not isinstance(val, str | bytes | Mapping)
            for item in val if is_many else [val]:
                if field.message_type is None:
                    target.append(_scalar(field, item))
                else:
                    _fill(target.add(), item)
        elif field.message_type is None:
            setattr(proto, name, _scalar(field, val))
        else:
            _fill(target, val)
    except (TypeError, ValueError) as error:
        raise _located(error, name) from None


def _located(error: Exception, place: str) -> Exception:
    """Returns an error of the same basic kind, whose message starts with `place`."""
    kind = next(kind for kind in (AttributeError, TypeError, ValueError) if isinstance(error, kind))
    return kind(f"{place}: {error}")


def _fill(message: Any, values: Any) -> None:
    if isinstance(values, Mapping):
        for name, value in values.items():
            assign_proto(message, name, value)
    elif isinstance(values, type(message)):
        message.MergeFrom(values)
    else:
        raise TypeError(f"expected a dict or a {message.DESCRIPTOR.name}, but got {values!r}")


def _scalar(field: Any, value: Any) -> Any:
    """Converts what only some protobuf runtimes accept, and `/` on integers under Python 3."""
    from google.protobuf.descriptor import FieldDescriptor

    if isinstance(value, np.generic):
        value = value.item()
    elif isinstance(value, os.PathLike):
        value = os.fspath(value)
    if field.enum_type is not None and isinstance(value, str):
        choices = field.enum_type.values_by_name
        if value not in choices:
            raise ValueError(f'"{value}" is none of {", ".join(choices.keys())}')
        return choices[value].number
    is_whole = isinstance(value, int) or (isinstance(value, float) and value.is_integer())
    if not is_whole or field.cpp_type == FieldDescriptor.CPPTYPE_STRING:
        return value
    if field.cpp_type in (FieldDescriptor.CPPTYPE_FLOAT, FieldDescriptor.CPPTYPE_DOUBLE):
        return float(value)
    return bool(value) if field.cpp_type == FieldDescriptor.CPPTYPE_BOOL else int(value)


class Top:
    """Output number `n` of the layer `fn`."""

    def __init__(self, fn: "Function", n: int) -> None:
        self.fn = fn
        self.n = n

    def to_proto(self) -> Any:
        """Returns a NetParameter with the layers that this top needs."""
        return to_proto(self)

    def _to_proto(self, layers: "_Written", names: "_Names", autonames: Counter[str]) -> None:
        self.fn._to_proto(layers, names, autonames)


class Function:
    """A layer: its type, the tops that it reads, its settings and its own tops."""

    def __init__(self, type_name: str, inputs: Sequence[Top], params: dict[str, Any]) -> None:
        for index, bottom in enumerate(inputs):
            if not isinstance(bottom, Top):
                raise TypeError(f"{type_name} input {index} is not a Top (type is {type(bottom)})")
        self.type_name = type_name
        self.inputs = inputs
        self.ntop: int = params.pop("ntop", 1)
        self.in_place: bool = params.pop("in_place", False)
        self.params = params
        self.tops = tuple(Top(self, n) for n in range(self.ntop))

    def _to_proto(self, layers: "_Written", names: "_Names", autonames: Counter[str]) -> None:
        """Adds this layer to `layers`, after those that it needs, depth first.

        It keeps its own stack, since a net may be deeper than Python's.
        """
        path = {} if self in layers else {self: iter(self.inputs)}
        while path:
            function = next(reversed(path))
            needed = next((top.fn for top in path[function] if top.fn not in layers), None)
            if needed is None:
                del path[function]
                layers[function] = function._layer(layers, names, autonames)
            elif needed in path:
                raise ValueError(f"a {needed.type_name} layer depends on its own top")
            else:
                path[needed] = iter(needed.inputs)

    def _layer(self, layers: "_Written", names: "_Names", autonames: Counter[str]) -> Any:
        def name_of(item: Top | Function) -> str:
            if item not in names:
                autonames[self.type_name] += 1
                names[item] = f"{self.type_name}{autonames[self.type_name]}"
            return names[item]

        bottoms = [layers[top.fn].top[top.n] for top in self.inputs]
        layer = proto.caffe_pb2.LayerParameter(
            name=name_of(self.tops[0] if self.tops and self not in names else self),
            type=self.type_name,
            bottom=bottoms,
            top=bottoms if self.in_place else [name_of(top) for top in self.tops],
        )
        for key, value in self.params.items():
            try:
                assign_proto(self._owner_of(key, layer), key, value)
            except (AttributeError, TypeError, ValueError) as error:
                raise _located(error, f'layer "{layer.name}" ({self.type_name})') from None
        return layer

    def _owner_of(self, key: str, layer: Any) -> Any:
        """Returns the message that a keyword belongs to: the type's own block, or the layer."""
        block = getattr(layer, f"{_blocks().get(self.type_name)}_param", None)
        if block is None:
            return layer
        if key in block.DESCRIPTOR.fields_by_name:
            return block
        # If neither has the field, the error names the block.
        return layer if key in layer.DESCRIPTOR.fields_by_name else block


_Written = dict[Function, Any]
_Names = dict[Top | Function, str]


def _net_of(roots: Iterable[Top | Function], names: _Names) -> Any:
    written: _Written = {}
    autonames: Counter[str] = Counter()
    for root in roots:
        root._to_proto(written, names, autonames)
    return proto.caffe_pb2.NetParameter(layer=list(written.values()))


def to_proto(*tops: Top | Function) -> Any:
    """Returns a NetParameter with the layers that `tops` need, named by type and number."""
    return _net_of(tops, {})


class _NoSuchTop(KeyError, AttributeError):
    """pycaffe raises KeyError, while hasattr, copy and pickle need AttributeError."""


class NetSpec:
    """Names tops and their layers: `n.conv1 = ...`, or `n["conv1"] = ...`."""

    tops: OrderedDict[str, Any]

    def __init__(self) -> None:
        vars(self)["tops"] = OrderedDict()

    def __getitem__(self, name: str) -> Any:
        tops = vars(self).get("tops", {})  # A copy under construction has none yet.
        if name not in tops:
            raise _NoSuchTop(name)
        return tops[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self.tops[name] = value

    def __delitem__(self, name: str) -> None:
        del self.tops[name]

    __getattr__ = __getitem__
    __setattr__ = __setitem__
    __delattr__ = __delitem__

    def __getattribute__(self, name: str) -> Any:
        # Only SSD's fork has these methods, so other scripts may give a top such a name.
        if name in ("keys", "vals", "update") and name in self.tops:
            return self.tops[name]
        return super().__getattribute__(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.tops)

    def __contains__(self, name: object) -> bool:
        return name in self.tops

    def keys(self) -> list[str]:
        return list(self.tops)

    def vals(self) -> list[Any]:
        return list(self.tops.values())

    def update(self, name: str, params: Mapping[str, Any]) -> None:
        """Changes settings of the layer that makes the top `name`."""
        item = self[name]
        (item.fn if isinstance(item, Top) else item).params.update(params)

    def to_proto(self) -> Any:
        """Returns a NetParameter with the named layers and all that they need."""
        for name, item in self.tops.items():
            if not isinstance(item, Top | Function):
                raise TypeError(
                    f'"{name}" is a {type(item).__name__}, not a Top\n'
                    "  fix: give each name one top, as in n.data, n.label = L.Data(ntop=2)"
                )
        return _net_of(self.tops.values(), {item: name for name, item in self.tops.items()})


class Layers:
    """Each attribute is a function that makes a layer of that type.

    It returns the top, a tuple if `ntop` is above 1, or the layer itself if `ntop` is 0.
    """

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("__"):
            raise AttributeError(name)

        def make(*bottoms: Top, **settings: Any) -> Any:
            function = Function(name, bottoms, settings)
            return function.tops[0] if function.ntop == 1 else function.tops or function

        return make


class Parameters:
    """Each attribute holds the constants of a layer type, as in `params.Pooling.MAX`."""

    def __getattr__(self, name: str) -> Any:
        return getattr(proto.caffe_pb2, f"{name}Parameter")


layers = Layers()
params = Parameters()
