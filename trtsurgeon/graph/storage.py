"""Reading and writing ONNX files."""

from __future__ import annotations

import re
from pathlib import Path
from typing import BinaryIO

import onnx
from google.protobuf.message import DecodeError

from trtsurgeon.errors import BadInput
from trtsurgeon.files import atomic_write, atomic_writes, check_output, require_file
from trtsurgeon.graph import external
from trtsurgeon.graph.checks import check_text
from trtsurgeon.graph.convert import copy_fields, to_proto
from trtsurgeon.graph.ir import Model
from trtsurgeon.graph.tensors import check_data, stored_tensors

OLDEST_OPSET = 7  # that onnxruntime runs
_LARGEST_OPSET = 2**31 - 1  # that the onnx package can be asked about
_PROTOBUF_LIMIT = 2**31
_ROOM_FOR_NODES = 64 << 20
_LEAST_EXTERNAL_BYTES = 1 << 16

_FROM_PYTORCH = "such as a PyTorch checkpoint. Export it with torch.onnx.export"
_SIGNATURES = {
    rb"(\xef\xbb\xbf)?version https://git-lfs": (
        "a Git LFS pointer. Run `git lfs pull` to get the model"
    ),
    rb"PK\x03\x04": f"a zip archive, {_FROM_PYTORCH}",
    rb"\x80[\x02-\x05]": f"a pickle, {_FROM_PYTORCH}",
    rb'.{4}\0{4}\{"': "a safetensors file, which holds weights only. Export the model to ONNX",
    rb"[a-z]trt": "a TensorRT engine. Name the ONNX model that it was built from",
    rb"\x1f\x8b": "a gzip archive. Unpack it",
    rb"(?i)\s*<(!doctype )?html": "a web page. Download the file itself, not the page about it",
}


def read_proto(path: Path) -> onnx.ModelProto:
    """Parse a model and check its weights, without loading those that are external."""
    require_file(path, "an ONNX model")
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(32)
    for signature, what in _SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            raise BadInput(f"{path} is not an ONNX model but {what}.")
    if size == 0:
        raise BadInput(f"{path} is empty. Export or download the model again.")
    if size >= _PROTOBUF_LIMIT:
        raise BadInput(f"{path} is over ONNX's limit of 2 GB. Export it with external data.")
    try:
        proto = onnx.ModelProto.FromString(path.read_bytes())
    except DecodeError as error:
        raise BadInput(
            f"{path} is not an ONNX model, is cut short, or nests subgraphs over 30 deep. "
            "Export or download it again."
        ) from error
    check_text(proto)
    opsets = [entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx")]
    if not proto.graph.output or not opsets:
        raise BadInput(f"{path} has no outputs or no ONNX opset. Export or download it again.")
    if len(set(opsets)) > 1 or opsets[0] > _LARGEST_OPSET:
        raise BadInput(f"{path} gives its ONNX opset as {opsets}. Export or download it again.")
    if opsets[0] < OLDEST_OPSET:
        raise BadInput(
            f"{path} uses opset {opsets[0]}. Export it with opset {OLDEST_OPSET} or later."
        )
    for tensor in stored_tensors(proto):
        is_external = external.is_external(tensor)
        if is_external:
            external.check_place(tensor, path)
        check_data(tensor, external.locate(tensor, path.parent).length if is_external else None)
    return proto


def files_of(path: Path, proto: onnx.ModelProto) -> list[Path]:
    return [path, *external.weight_files(proto, path.parent)]


def save(model: Model, path: Path) -> list[Path]:
    return save_proto(to_proto(model), model.folder, path)


def save_proto(proto: onnx.ModelProto, folder: Path, path: Path) -> list[Path]:
    """Write `proto` and return its files. Its external data goes from `folder` to PATH.data."""
    tensors = list(stored_tensors(proto))
    outside = [tensor for tensor in tensors if external.is_external(tensor)]
    sizes = [len(tensor.raw_data) for tensor in tensors]
    if sum(sizes) > (_PROTOBUF_LIMIT // 2 if outside else _PROTOBUF_LIMIT - _ROOM_FOR_NODES):
        outside += [t for t, n in zip(tensors, sizes, strict=True) if n > _LEAST_EXTERNAL_BYTES]
    if not outside:
        with atomic_write(path) as file:
            _write(proto, file)
        return [path]
    sidecar = _sidecar_of(path)
    check_output(sidecar, external.weight_files(proto, folder))
    with atomic_writes(path, sidecar) as (file, weights):
        external.move_to(outside, folder, weights, sidecar.name)
        _write(proto, file)
    return [path, sidecar]


def check_target(path: Path, sources: list[Path]) -> None:
    """Refuse a place where the model in `sources`, or its weights, must not be written."""
    check_output(path, sources)
    if len(sources) > 1:
        check_output(_sidecar_of(path), sources)


def _sidecar_of(path: Path) -> Path:
    return path.with_name(path.name + ".data")


def _write(proto: onnx.ModelProto, file: BinaryIO) -> None:
    """Serialize an initializer at a time; all at once takes twice the file's size in memory."""
    head, graph = onnx.ModelProto(), onnx.GraphProto()
    copy_fields(proto, head, but={"graph"})
    copy_fields(proto.graph, graph, but={"initializer"})
    tensors = [
        (_field_header(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, t.ByteSize()), t)
        for t in proto.graph.initializer
    ]
    size = graph.ByteSize() + sum(len(header) + tensor.ByteSize() for header, tensor in tensors)
    file.write(head.SerializeToString())
    file.write(_field_header(onnx.ModelProto.GRAPH_FIELD_NUMBER, size) + graph.SerializeToString())
    for header, tensor in tensors:
        file.write(header + tensor.SerializeToString())


def _field_header(number: int, size: int) -> bytes:
    """Protobuf's tag for a nested message, then its size in groups of seven bits."""
    groups = [size >> shift & 0x7F for shift in range(0, max(size.bit_length(), 1), 7)]
    return bytes([number << 3 | 2, *(group | 0x80 for group in groups[:-1]), groups[-1]])
