"""Inputs from .npz, .npy and Polygraphy's JSON, checked against the model."""

from __future__ import annotations

import json
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trtsurgeon.errors import BadInput, SurgeonError
from trtsurgeon.files import PathLike, require_file
from trtsurgeon.graph import Array, Value
from trtsurgeon.lowering.profiles import ShapesLike, describe_shape, fits

_HOW_TO_SAVE = "Save the inputs with numpy.savez(path, name=array)."


def given_inputs(
    source: PathLike | Mapping[str, Any],
    shapes: ShapesLike,
    inputs: Sequence[Value],
    optional: Container[str] = (),
) -> dict[str, dict[str, Array]]:
    """Each set of inputs in a file or a mapping, under a title. It may lack the `optional` ones."""
    if shapes:
        raise BadInput(
            "--shapes only applies to generated inputs. Leave out either it or --inputs."
        )
    if isinstance(source, Mapping):
        return {"given arrays": conform(source, inputs, "the inputs", optional)}
    sets = read_inputs(Path(source), inputs, optional)
    if len(sets) == 1:
        return {str(source): sets[0]}
    return {f"{source} #{n}": feed for n, feed in enumerate(sets, 1)}


def read_inputs(
    path: Path, inputs: Sequence[Value], optional: Container[str] = ()
) -> list[dict[str, Array]]:
    require_file(path, "an .npz, .npy or Polygraphy JSON file")
    try:
        sets = _read(path)
    except SurgeonError:
        raise
    except json.JSONDecodeError as error:
        fault = f"line {error.lineno}, column {error.colno}: {error.msg}"
        raise BadInput(
            f"{path} is not an .npz or .npy file, and as JSON it fails at {fault}. {_HOW_TO_SAVE}"
        ) from error
    except MemoryError as error:
        raise BadInput(
            f"{path} declares arrays that do not fit in memory. If it is not damaged, use fewer."
        ) from error
    except Exception as error:  # numpy, zipfile, zlib, json and Polygraphy share no base class
        raise BadInput(
            f"{path} is not a readable .npz, .npy or Polygraphy JSON file. {_HOW_TO_SAVE}"
        ) from error
    if not sets:
        raise BadInput(f"{path} holds no inputs. {_HOW_TO_SAVE}")
    return [conform(arrays, inputs, str(path), optional) for arrays in sets]


def _read(path: Path) -> list[Mapping[str, Any]]:
    with path.open("rb") as file:
        start = file.read(6)
    if not start:
        return []
    if start == b"\x93NUMPY":
        return [{"arr_0": np.load(path)}]
    if start.startswith(b"PK"):
        with np.load(path) as archive:
            if any(name.endswith("data.pkl") for name in archive):
                raise BadInput(
                    f"{path} was written by torch.save. "
                    "Save the inputs with numpy.savez(path, name=tensor.numpy())."
                )
            return [dict(archive)]
    from polygraphy.json import from_json  # slow to import

    # json detects the encoding; Polygraphy decodes the arrays.
    sets = from_json(json.dumps(json.loads(path.read_bytes())))
    return [dict(arrays) for arrays in ([sets] if isinstance(sets, Mapping) else sets)]


def conform(
    arrays: Mapping[str, Any], inputs: Sequence[Value], source: str, optional: Container[str] = ()
) -> dict[str, Array]:
    inputs = [v for v in inputs if v.name in arrays or v.name not in optional] or inputs
    if list(arrays) == ["arr_0"] and len(inputs) == 1:  # saved with no name
        arrays = {inputs[0].name: arrays["arr_0"]}
    if set(arrays) != {value.name for value in inputs}:
        wanted = ", ".join(f"'{v.name}' ({v.dtype}, {describe_shape(v)})" for v in inputs)
        raise BadInput(
            f"{source} holds {', '.join(map(repr, arrays)) or 'nothing'}, but the model takes "
            f"{wanted}. Save them under those names with numpy.savez."
        )
    return {value.name: _conform(arrays[value.name], value, source) for value in inputs}


def _as_array(given: Any, value: Value, source: str) -> Array:
    try:
        array = np.asarray(given)
    except ValueError as error:
        raise BadInput(
            f"The rows of '{value.name}' in {source} differ in length. "
            f"The model takes {describe_shape(value)}."
        ) from error
    if array.dtype.kind in "OSU":
        raise BadInput(f"'{value.name}' in {source} holds text or nulls. Give numbers only.")
    # Numbers typed in a list have no type of their own: 1 may mean 1.0, and 1.0 may mean 1.
    if not isinstance(given, list | int | float) or array.dtype not in (np.int64, np.float64):
        return array
    with np.errstate(invalid="ignore"):
        retyped = array.astype(np.float64 if value.is_float else np.int64)
    return retyped if (retyped == array).all() else array


def _conform(given: Any, value: Value, source: str) -> Array:
    if value.dtype is None:
        raise BadInput(
            f"The input '{value.name}' is not a tensor of a known type. Export the model with one."
        )
    array = _as_array(given, value, source)
    if not fits(array.shape, value) and fits((1, *array.shape), value):
        array = array[None]
    if not fits(array.shape, value):
        found = "x".join(map(str, array.shape)) or "a scalar"
        raise BadInput(
            f"'{value.name}' in {source} is {found}, but the model takes {describe_shape(value)}. "
            "Save it in that shape."
        )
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
