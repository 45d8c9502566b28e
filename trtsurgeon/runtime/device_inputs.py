"""Taking a caller's GPU tensor as an input, by its `__cuda_array_interface__`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtsurgeon.errors import BadInput
from trtsurgeon.runtime.tensors import EngineTensor, Lengths, check_shape

_ALIGNMENT = 256  # that TensorRT asks of every address


def strides_of(view: Mapping[str, Any]) -> Lengths:
    """In bytes. An axis with one element has that of a contiguous tensor, whatever it declares."""
    shape, dense = view["shape"], _dense_strides(view)
    steps = zip(shape, view.get("strides") or dense, dense, strict=True)
    return tuple(own if length < 2 else step for length, step, own in steps)


def _dense_strides(view: Mapping[str, Any]) -> Lengths:
    shape, item = view["shape"], np.dtype(view["typestr"]).itemsize
    return tuple(math.prod(shape[axis + 1 :]) * item for axis in range(len(shape)))


@dataclass(frozen=True)
class DeviceInput:
    address: int  # 0 if it is empty
    shape: Lengths
    size: int  # in bytes
    stream: int | None  # on which it may still be being written

    @classmethod
    def of(cls, tensor: EngineTensor, view: Mapping[str, Any]) -> DeviceInput:
        shape, dtype = tuple(map(int, view["shape"])), np.dtype(view["typestr"])
        check_shape(tensor, shape)
        size = math.prod(shape) * dtype.itemsize
        address = view["data"][0] if size else 0
        faults = {
            f"is {dtype}, not {tensor.dtype}": dtype != tensor.dtype,
            "is not contiguous": size and strides_of(view) != _dense_strides(view),
            f"does not start on a multiple of {_ALIGNMENT} bytes": address % _ALIGNMENT,
            "has a mask": view.get("mask") is not None,
        }
        if fault := next((text for text, applies in faults.items() if applies), None):
            raise BadInput(
                f"The device tensor '{tensor.name}' {fault}. Pass a contiguous copy of it in "
                f"{tensor.dtype}."
            )
        return cls(address, shape, size, view.get("stream"))

    def overlaps(self, address: int, size: int) -> bool:
        return self.address < address + size and address < self.address + self.size
