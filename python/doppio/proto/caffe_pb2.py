"""The messages and enums of caffe.proto, such as `NetParameter`, `Datum` and `TRAIN`.

The Python that protoc writes runs only on a runtime of about its own version. So the build has it
write the schema's descriptor, which every runtime reads, and the classes are made from that.
"""

from collections.abc import Iterator
from importlib import resources
from typing import TYPE_CHECKING, Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_encoding
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper


def _lines(message: Any, indent: str) -> Iterator[str]:
    for field, content in message.ListFields():
        for value in content if hasattr(content, "extend") else [content]:
            if field.message_type is not None:
                yield f"{indent}{field.name} {{\n"
                yield from _lines(value, indent + "  ")
                yield f"{indent}}}\n"
            else:
                yield f"{indent}{field.name}: {_scalar_text(field, value)}\n"


def _scalar_text(field: Any, value: object) -> str:
    if field.enum_type is not None:
        return str(field.enum_type.values_by_number[value].name)
    if isinstance(value, str):
        value = value.encode()
    if isinstance(value, bytes):
        return f'"{text_encoding.CEscape(value, as_utf8=False)}"'
    return repr(value).lower()


def _text(message: Any) -> str:
    """Prints as pycaffe does. The runtimes' own printers differ in floats and in strings."""
    return "".join(_lines(message, ""))


def _load() -> dict[str, Any]:
    schema = resources.files(__package__).joinpath("caffe.desc").read_bytes()
    (file,) = descriptor_pb2.FileDescriptorSet.FromString(schema).file
    # In the default pool, this would clash with a caffe_pb2 that a project brings along.
    pool: Any = descriptor_pool.DescriptorPool()
    pool.Add(file)
    descriptor = pool.FindFileByName(file.name)
    factory: Any = message_factory
    if hasattr(factory, "GetMessageClass"):  # From protobuf 4.22.
        make_class = factory.GetMessageClass
    else:
        make_class = factory.MessageFactory(pool).GetPrototype

    names = {"DESCRIPTOR": descriptor}
    for name, message in descriptor.message_types_by_name.items():
        names[name] = cls = make_class(message)
        cls.__module__ = __name__  # Lets pickle find the class.
        cls.__str__ = cls.__repr__ = _text
    for name, enum in descriptor.enum_types_by_name.items():
        names[name] = EnumTypeWrapper(enum)
        names.update(names[name].items())
    return names


_names = _load()
globals().update(_names)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...

else:
    __all__ = [*_names]
