"""What every plugin op has: attributes, output types, and a definition in standard ONNX."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np

from trtsurgeon.errors import REPLACE_AGAIN, BadInput
from trtsurgeon.graph import Builder, Dim, Node, Signature, Value

DOMAIN = "trtsurgeon"
DOMAIN_VERSION = 1
PLUGIN_VERSION = "1"
HALF_MAX = float(np.finfo(np.float16).max)
INT32_MAX = 2**31 - 1
LARGEST_SIDE = 1 << 14  # of a kernel, a stride, a pad or a pooled output
FLOAT_TYPES = (np.float32, np.float16)
FLOAT32, INT32 = np.dtype(np.float32), np.dtype(np.int32)

OPS: dict[str, type[PluginOp]] = {}  # by op type; defining an op enters it

Self = TypeVar("Self", bound="PluginOp")


@dataclasses.dataclass(frozen=True)
class PluginOp(ABC):
    """The fields of a subclass are the node's attributes, named as in plugins/ops."""

    op_type: ClassVar[str]
    # The inputs that go to half under --fp16, and with them the first output.
    feature_inputs: ClassVar[slice] = slice(0)
    # It only carries feature maps, as a pool does, so it goes to half only where they are.
    carries_features: ClassVar[bool] = False
    # Its kernel blends or exponentiates, so its last bits can differ from its definition's.
    rounds: ClassVar[bool] = False
    # The inputs whose row i, with the other inputs whole, decides row i of each output.
    row_inputs: ClassVar[slice] = slice(0)
    # Those of them whose values decide how much work a row is, so that padding must be zeros.
    costly_inputs: ClassVar[slice] = slice(0)

    def __init_subclass__(cls) -> None:
        if "op_type" in vars(cls):
            OPS[cls.op_type] = cls

    @abstractmethod
    def signatures(self, inputs: Sequence[Value]) -> list[Signature]:
        """The type and shape of each output."""

    @abstractmethod
    def define(self, b: Builder, inputs: Sequence[Value]) -> Sequence[Value]:
        """Compute the same outputs with standard ONNX nodes."""

    @classmethod
    def kind(cls) -> str:
        return f"{DOMAIN}.{cls.op_type}"

    def add(self, b: Builder, *inputs: Value) -> list[Value]:
        b.graph.model.opsets.setdefault(DOMAIN, DOMAIN_VERSION)
        attrs = {
            field.name: _STORE[str(field.type)](getattr(self, field.name))
            for field in dataclasses.fields(self)
        }
        outputs = len(self.signatures(inputs))
        node = b.node(self.op_type, inputs, outputs, DOMAIN, plugin_version=PLUGIN_VERSION, **attrs)
        return list(node.outputs)

    @classmethod
    def of(cls: type[Self], node: Node) -> Self:
        try:
            fields = dataclasses.fields(cls)
            return cls(**{f.name: _STORE[str(f.type)](node.attrs[f.name]) for f in fields})
        except (KeyError, TypeError, ValueError) as error:
            raise BadInput(
                f"The attributes of node '{node.label}' are damaged ({error}). {REPLACE_AGAIN}"
            ) from error


# ONNX picks an attribute's type from the Python type, so each is converted as it is annotated.
_STORE: dict[str, Callable[[Any], Any]] = {
    "int": int,
    "bool": int,
    "float": float,
    "tuple[int, ...]": lambda values: tuple(map(int, values)),
    "tuple[float, ...]": lambda values: tuple(map(float, values)),
}


def dims(value: Value, rank: int) -> Sequence[Dim | None]:
    return value.shape if value.shape is not None and value.rank == rank else [None] * rank


def at_most(length: Dim | None, cap: int) -> int | None:
    return min(length, cap) if isinstance(length, int) else None


def just_below(threshold: float) -> float:
    """x > this exactly when x >= threshold."""
    return float(np.nextafter(np.float32(threshold), np.float32(-np.inf)))


def product(*lengths: Dim | None) -> int | None:
    known = [length for length in lengths if isinstance(length, int)]
    return int(np.prod(known, dtype=object)) if len(known) == len(lengths) else None


def pad_rows(b: Builder, rows: Value, capacity: Value, *row_shape: int) -> tuple[Value, Value]:
    """Rows followed by zeros up to `capacity`, and their count."""
    count = b.length(rows, 0)
    zeros = b.full(b.shape(b.op("Sub", capacity, count), *row_shape), 0, rows.dtype)
    return b.concat([rows, zeros], 0), b.cast(count, np.int32)


def split_words(b: Builder, words: Value, bits: int) -> Value:
    """The unsigned parts of each INT32, lowest first, on a new last axis."""
    whole = b.op("Mod", b.cast(b.unsqueeze(words, words.rank or 0), np.int64), 1 << 32)
    return b.op("Mod", b.op("Div", whole, [1 << at for at in range(0, 32, bits)]), 1 << bits)
