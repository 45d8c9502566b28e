"""Weights that lie in files beside a model. They are streamed, never loaded all at once."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import onnx

from trtsurgeon.errors import BadInput

_CHUNK = 16 << 20
_PAGE = 4096  # runtimes map weights that start on a page


@dataclass(frozen=True)
class Extent:
    file: Path
    offset: int
    length: int

    def chunks(self) -> Iterator[bytes]:
        with self.file.open("rb") as source:
            source.seek(self.offset)
            for start in range(0, self.length, _CHUNK):
                yield source.read(min(_CHUNK, self.length - start))


def stored_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    yield from model.graph.initializer
    while nodes:
        for attribute in nodes.pop().attribute:
            if attribute.HasField("t"):
                yield attribute.t
            yield from attribute.tensors
            for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from graph.initializer
                nodes.extend(graph.node)


def is_external(tensor: onnx.TensorProto) -> bool:
    return bool(tensor.data_location == onnx.TensorProto.EXTERNAL)


def locate(tensor: onnx.TensorProto, folder: Path) -> Extent:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    file = folder / location
    about = f"The weights of '{tensor.name}'"
    if "\0" in location or not file.resolve().is_relative_to(folder.resolve()):
        raise BadInput(
            f"{about} lie in {location!r}, outside the model's folder. "
            "Save the model again with its weights beside it."
        )
    if not file.is_file():
        raise BadInput(f"{about} lie in {file}, which is missing. Copy it beside the model.")
    size = file.stat().st_size
    try:
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
    except ValueError:
        offset = length = -1
    if offset < 0 or length < 0 or offset + length > size:
        raise BadInput(f"{about} do not fit in {file}, which has {size} bytes. Copy it again.")
    return Extent(file, offset, length)


def weight_files(model: onnx.ModelProto, folder: Path) -> list[Path]:
    """The files that the model needs, each checked to hold what the model says it does."""
    tensors = filter(is_external, stored_tensors(model))
    return sorted({locate(tensor, folder).file for tensor in tensors})


def read_inline(tensor: onnx.TensorProto, folder: Path) -> onnx.TensorProto:
    content = b"".join(locate(tensor, folder).chunks())
    return onnx.TensorProto(
        name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, raw_data=content
    )


def move_to(tensor: onnx.TensorProto, folder: Path, target: BinaryIO, location: str) -> None:
    """Append the tensor's bytes, inline or external, to `target` and point the tensor there."""
    chunks = locate(tensor, folder).chunks() if is_external(tensor) else [tensor.raw_data]
    target.write(bytes(-target.tell() % _PAGE))
    offset = target.tell()
    target.writelines(chunks)
    tensor.ClearField("raw_data")
    tensor.ClearField("external_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in (
        ("location", location),
        ("offset", offset),
        ("length", target.tell() - offset),
    ):
        tensor.external_data.add(key=key, value=str(value))
