"""Inputs from .npz, .npy and Polygraphy's JSON, checked against the model."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from polygraphy.json import from_json

from trtsurgeon.engine.profiles import ShapesLike, describe_shape, fits
from trtsurgeon.errors import BadInput
from trtsurgeon.files import PathLike, require_file
from trtsurgeon.graph import Array, Value


def given_inputs(
    source: PathLike | Mapping[str, Any], shapes: ShapesLike, inputs: Sequence[Value]
) -> dict[str, dict[str, Array]]:
    """Each set of inputs in a file or a mapping, under a title."""
    if shapes:
        raise BadInput("--shapes sizes generated inputs. Leave out either it or --inputs.")
    if isinstance(source, Mapping):
        return {"given arrays": conform(source, inputs, "the inputs")}
    sets = read_inputs(Path(source), inputs)
    return {f"{source}" + f" #{n}" * (len(sets) > 1): feed for n, feed in enumerate(sets, 1)}


def read_inputs(path: Path, inputs: Sequence[Value]) -> list[dict[str, Array]]:
    require_file(path, "an .npz, .npy or Polygraphy JSON file")
    try:
        sets = _read(path)
    except (ValueError, TypeError, KeyError, OSError, EOFError, zipfile.BadZipFile) as error:
        raise BadInput(
            f"{path} is not a readable .npz, .npy or Polygraphy JSON file. "
            "Save the inputs with numpy.savez(path, name=array)."
        ) from error
    if not sets:
        raise BadInput(f"{path} holds no inputs. Save them with numpy.savez(path, name=array).")
    return [conform(arrays, inputs, str(path)) for arrays in sets]


def _read(path: Path) -> list[Mapping[str, Any]]:
    with path.open("rb") as file:
        start = file.read(6)
    if start == b"\x93NUMPY":
        return [{"arr_0": np.load(path)}]
    if start.startswith(b"PK"):
        with np.load(path) as archive:
            return [dict(archive)]
    # json detects the encoding; Polygraphy decodes the arrays.
    sets = from_json(json.dumps(json.loads(path.read_bytes())))
    return [dict(arrays) for arrays in ([sets] if isinstance(sets, Mapping) else sets)]


def conform(arrays: Mapping[str, Any], inputs: Sequence[Value], source: str) -> dict[str, Array]:
    if list(arrays) == ["arr_0"] and len(inputs) == 1:  # saved with no name
        arrays = {inputs[0].name: arrays["arr_0"]}
    if set(arrays) != {value.name for value in inputs}:
        wanted = ", ".join(f"'{v.name}' ({v.dtype}, {describe_shape(v)})" for v in inputs)
        raise BadInput(
            f"{source} holds {', '.join(map(repr, arrays)) or 'nothing'}, but the model takes "
            f"{wanted}. Save them under those names with numpy.savez."
        )
    return {value.name: _conform(np.asarray(arrays[value.name]), value, source) for value in inputs}


def _conform(array: Array, value: Value, source: str) -> Array:
    if not fits(array.shape, value) and fits((1, *array.shape), value):
        array = array[None]
    if not fits(array.shape, value):
        found = "x".join(map(str, array.shape)) or "a scalar"
        raise BadInput(
            f"'{value.name}' in {source} is {found}, but the model takes {describe_shape(value)}."
        )
    assert value.dtype is not None
    # Pixels as uint8 are not what a float input wants, so only the width of a type may differ.
    if len({dtype.kind.replace("u", "i") for dtype in (array.dtype, value.dtype)}) == 1:
        with np.errstate(over="ignore"):
            converted = array.astype(value.dtype, order="C")
        kept = (
            (np.isfinite(converted) == np.isfinite(array)) if value.is_float else converted == array
        )
        if kept.all():
            return converted
    raise BadInput(
        f"'{value.name}' in {source} is {array.dtype}, "
        f"which does not fit the model's {value.dtype}. "
        "Convert it as the model's preprocessing does."
    )
