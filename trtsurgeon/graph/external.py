"""Weights that lie in files beside a model. They are streamed, never loaded all at once."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import onnx

from trtsurgeon.errors import BadInput
from trtsurgeon.files import require_file
from trtsurgeon.graph.tensors import byte_counts, stored_tensors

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
                size = min(_CHUNK, self.length - start)
                if len(chunk := source.read(size)) != size:
                    raise BadInput(f"{self.file} shrank while it was being read. Run this again.")
                yield chunk


def is_external(tensor: onnx.TensorProto) -> bool:
    return bool(tensor.data_location == onnx.TensorProto.EXTERNAL)


def check_place(tensor: onnx.TensorProto, model: Path) -> None:
    """A model must not make us read, and copy into an output, just any file on the machine."""
    location = next((e.value for e in reversed(tensor.external_data) if e.key == "location"), "")
    if "\0" not in location:
        file = _real(model.parent / location)
        # As in Hugging Face's cache, where a model and its weights are links into one folder.
        is_local = not Path(location).is_absolute() and ".." not in Path(location).parts
        is_beside = is_local and file.parent == _real(model).parent
        if is_beside or file.is_relative_to(_real(model.parent)):
            return
    raise BadInput(
        f"The weights of '{tensor.name}' lie in {location!r}, outside the model's folder. "
        "Put the file itself, not a link to it, beside the model, or save the model again."
    )


def locate(tensor: onnx.TensorProto, folder: Path) -> Extent:
    """For a tensor that has passed `check_place`."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    file = folder / location
    about = f"The weights of '{tensor.name}'"
    if not file.is_file():
        raise BadInput(f"{about} lie in {file}, which is missing. Copy it beside the model.")
    require_file(file, "a weights file")
    size = file.stat().st_size
    try:
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", min(byte_counts(tensor)[1], size - offset)))
    except ValueError:
        offset = length = -1
    if offset < 0 or length < 0 or offset + length > size:
        raise BadInput(f"{about} do not fit in {file}, which has {size} bytes. Copy it again.")
    return Extent(file, offset, length)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises on a loop of links


def weight_files(model: onnx.ModelProto, folder: Path) -> list[Path]:
    """The files that the model needs."""
    tensors = filter(is_external, stored_tensors(model))
    return sorted({locate(tensor, folder).file for tensor in tensors})


def read_inline(tensor: onnx.TensorProto, folder: Path) -> onnx.TensorProto:
    content = b"".join(locate(tensor, folder).chunks())
    return onnx.TensorProto(
        name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, raw_data=content
    )


def move_to(
    tensors: Iterable[onnx.TensorProto], folder: Path, target: BinaryIO, location: str
) -> None:
    """Append the tensors' bytes, inline or external, to `target` and point the tensors there."""
    offsets: dict[Extent, int] = {}  # tied weights stay tied
    for tensor in tensors:
        if is_external(tensor):
            source = locate(tensor, folder)
            if source not in offsets:
                offsets[source] = _append(target, source.chunks())
            offset, length = offsets[source], source.length
        else:
            offset = _append(target, [tensor.raw_data])
            length = target.tell() - offset
        tensor.ClearField("raw_data")
        tensor.ClearField("external_data")
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in (("location", location), ("offset", offset), ("length", length)):
            tensor.external_data.add(key=key, value=str(value))


def _append(target: BinaryIO, chunks: Iterable[bytes]) -> int:
    target.write(bytes(-target.tell() % _PAGE))
    offset = target.tell()
    target.writelines(chunks)
    return offset
