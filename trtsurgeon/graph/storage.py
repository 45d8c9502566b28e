"""Model files."""

from __future__ import annotations

from pathlib import Path
from typing import BinaryIO

import onnx
from google.protobuf.message import DecodeError

from trtsurgeon.errors import BadInput
from trtsurgeon.files import atomic_write, check_output, require_file
from trtsurgeon.graph import external
from trtsurgeon.graph.convert import copy_fields, to_proto
from trtsurgeon.graph.ir import Model

OLDEST_OPSET = 10
_PROTOBUF_LIMIT = 2**31
_LEAST_EXTERNAL_BYTES = 1 << 16

_SIGNATURES = {
    b"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull` to get the model",
    b"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint. Export it with torch.onnx.export",
    b"\x80\x02": "a pickle, such as a PyTorch checkpoint. Export it with torch.onnx.export",
    b"ptrt": "a TensorRT engine. Name the ONNX model that it was built from",
    b"ftrt": "a TensorRT engine. Name the ONNX model that it was built from",
}


def read_proto(path: Path) -> onnx.ModelProto:
    """Parse a model and check its weight files, without loading those."""
    require_file(path, "an ONNX model")
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(32)
    for signature, what in _SIGNATURES.items():
        if start.startswith(signature):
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
    opsets = [entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx")]
    if not proto.graph.output or not opsets:
        raise BadInput(f"{path} has no outputs or no ONNX opset. Export or download it again.")
    if opsets[0] < OLDEST_OPSET:
        raise BadInput(
            f"{path} uses opset {opsets[0]}. Export it with opset {OLDEST_OPSET} or later, "
            "or raise it with onnx.version_converter."
        )
    external.weight_files(proto, path.parent)
    return proto


def files_of(path: Path, proto: onnx.ModelProto) -> list[Path]:
    return [path, *external.weight_files(proto, path.parent)]


def save(model: Model, path: Path) -> list[Path]:
    return save_proto(to_proto(model), model.folder, path)


def save_proto(proto: onnx.ModelProto, folder: Path, path: Path) -> list[Path]:
    """Write `proto` and return its files. Its external data goes from `folder` to PATH.data."""
    tensors = list(external.stored_tensors(proto))
    outside = [tensor for tensor in tensors if external.is_external(tensor)]
    if outside:
        sizes = [len(tensor.raw_data) for tensor in tensors]
        if sum(sizes) > _PROTOBUF_LIMIT // 2:
            outside += [t for t, n in zip(tensors, sizes, strict=True) if n > _LEAST_EXTERNAL_BYTES]
    with atomic_write(path) as file:
        if not outside:
            _write(proto, file)
            return [path]
        sidecar = path.with_name(path.name + ".data")
        check_output(sidecar, external.weight_files(proto, folder))
        with atomic_write(sidecar) as weights:
            for tensor in outside:
                external.move_to(tensor, folder, weights, sidecar.name)
            # Before the weights take their place, so that a full disk harms neither file.
            _write(proto, file)
            file.flush()
    return [path, sidecar]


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
