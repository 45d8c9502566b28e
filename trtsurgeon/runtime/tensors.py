"""An engine's inputs and outputs: their types, and the shapes that they take."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from trtsurgeon.errors import BadInput

if TYPE_CHECKING:  # the process that builds an engine starts faster without numpy
    from trtsurgeon.pipeline.arrays import Array

Lengths = tuple[int, ...]


@dataclass(frozen=True)
class Profile:
    min: Lengths
    opt: Lengths
    max: Lengths


@dataclass(frozen=True)
class EngineTensor:
    name: str
    dtype: str
    shape: Lengths  # -1 where it varies
    profile: Profile | None = None
    declared: str | None = None  # the type that TensorRT takes its bytes for, if that is another


def check_shape(tensor: EngineTensor, shape: Lengths) -> None:
    assert tensor.profile is not None
    least, most = tensor.profile.min, tensor.profile.max
    if len(shape) != len(least) or not all(
        a <= b <= c for a, b, c in zip(least, shape, most, strict=True)
    ):
        raise BadInput(
            f"The input '{tensor.name}' is {shape}, and the engine takes {least} to {most}. "
            "Use other inputs, or build with wider --min-shapes and --max-shapes."
        )


def check_names(tensors: Sequence[EngineTensor], given: Iterable[str]) -> None:
    names = [tensor.name for tensor in tensors]
    if wrong := set(given) ^ set(names):
        name = min(wrong - set(names) or wrong)
        problem = "was not given" if name in names else "is not among them"
        raise BadInput(f"The engine takes {', '.join(map(repr, names))}; {name!r} {problem}.")


def in_type_of(tensor: EngineTensor, array: Array) -> Array:
    """Floats may be rounded. Nothing else may change its value."""
    import numpy as np

    converted = np.asarray(array, tensor.dtype, order="C")
    both_floats = array.dtype.kind == converted.dtype.kind == "f"
    if not both_floats and (converted.dtype.kind == "f" or not np.array_equal(converted, array)):
        raise BadInput(
            f"The input '{tensor.name}' is {array.dtype}, "
            f"which does not fit the engine's {tensor.dtype}. Convert it to {tensor.dtype}."
        )
    return converted
