"""Input shapes as users type them, checked against the model."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from trtsurgeon.errors import BadInput

if TYPE_CHECKING:  # the process that builds an engine starts faster without ONNX
    from trtsurgeon.graph import Value

Lengths = tuple[int, ...]
# "images:1x3x640x640,boxes:100x4", several such strings, or a mapping.
ShapesLike = str | Sequence[str] | Mapping[str, Sequence[int]] | None

_LONGEST_AXIS = 2**31 - 1
_LENGTHS = r"[\[(]?\s*(\d{1,20}(?:\s*[xX\N{MULTIPLICATION SIGN},]\s*\d{1,20})*),?\s*[\])]?"
# A name may hold colons, as TensorFlow's do, so the lengths are what follows the last one.
_ENTRY = re.compile(rf"\s*(.+?):\s*{_LENGTHS}\s*(?:,(?=\D|\d+[^,]*:)|(?<=[\])]\s)|,?\s*$)")


@dataclass(frozen=True)
class Profile:
    min: Lengths
    opt: Lengths
    max: Lengths


def parse_shapes(shapes: ShapesLike, flag: str, only_input: str = "") -> dict[str, Lengths]:
    """Where the model has one input, its name may be left out."""
    if isinstance(shapes, Mapping):
        entries = [(name, tuple(map(int, lengths))) for name, lengths in shapes.items()]
    else:
        texts = [shapes] if isinstance(shapes, str) else shapes or ()
        entries = [entry for text in texts for entry in _entries(text, flag, only_input)]
    parsed: dict[str, Lengths] = {}
    for name, lengths in entries:
        if parsed.setdefault(name, lengths) != lengths:
            raise BadInput(f"{flag} gives '{name}' two shapes. Keep one.")
        if not all(0 <= length <= _LONGEST_AXIS for length in lengths):
            raise BadInput(f"{flag} gives '{name}' a length outside 0 to {_LONGEST_AXIS}.")
    return parsed


def _entries(text: str, flag: str, only_input: str) -> Iterator[tuple[str, Lengths]]:
    is_bare = only_input and re.fullmatch(_LENGTHS, text.strip())
    rest = f"{only_input}:{text}" if is_bare else text
    while rest:
        entry = _ENTRY.match(rest)
        if entry is None:
            raise BadInput(f"{flag} cannot read {text!r}. Write it as name:1x3x640x640.")
        yield entry[1].strip("'\""), tuple(map(int, re.findall(r"\d+", entry[2])))
        rest = rest[entry.end() :]


def describe_shape(value: Value) -> str:
    if value.shape is None:
        return "any shape"
    return "x".join(str(dim) if isinstance(dim, int) else "?" for dim in value.shape) or "a scalar"


def fits(lengths: Sequence[int], value: Value) -> bool:
    if value.shape is None:
        return True
    pairs = zip(lengths, value.shape, strict=False)
    return len(lengths) == value.rank and all(isinstance(dim, str) or dim == n for n, dim in pairs)


def checked_shapes(shapes: ShapesLike, flag: str, inputs: Sequence[Value]) -> dict[str, Lengths]:
    by_name = {value.name: value for value in inputs}
    parsed = parse_shapes(shapes, flag, inputs[0].name if len(inputs) == 1 else "")
    for name, lengths in parsed.items():
        if name not in by_name:
            raise BadInput(
                f"{flag} names '{name}', but the inputs are {', '.join(map(repr, by_name))}."
            )
        if not fits(lengths, by_name[name]):
            given = "x".join(map(str, lengths))
            raise BadInput(
                f"{flag} gives '{name}' as {given}, but it is {describe_shape(by_name[name])}."
            )
    return parsed


def typical_shape(value: Value, side: int) -> Lengths:
    """A guess at a dynamic input's shape: one image, and `side` for other open lengths."""
    shape = value.shape or ()
    return tuple(
        dim if isinstance(dim, int) else 1 if axis == 0 and len(shape) > 2 else side
        for axis, dim in enumerate(shape)
    )


def _example(value: Value, is_frames: bool) -> str:
    shape = typical_shape(value, 640)
    return "x".join(map(str, (shape[0], 1080, 1920, 3) if is_frames else shape))


def make_profiles(
    inputs: Sequence[Value],
    least: ShapesLike,
    typical: ShapesLike,
    most: ShapesLike,
    frames: str | None = None,
) -> dict[str, Profile]:
    """A profile for each dynamic input. A flag that is left out follows the others.

    `frames` names an end-to-end model's input, where smaller frames cost the engine nothing.
    """
    flags = {"--min-shapes": least, "--opt-shapes": typical, "--max-shapes": most}
    given = [checked_shapes(shapes, flag, inputs) for flag, shapes in flags.items()]
    dynamic = [value for value in inputs if value.static_shape is None]
    if missing := [value for value in dynamic if not any(value.name in shapes for shapes in given)]:
        example = ",".join(f"{v.name}:{_example(v, v.name == frames)}" for v in missing)
        raise BadInput.of(
            f"The input '{missing[0].name}' is {describe_shape(missing[0])}, so TensorRT needs its "
            "size.",
            f"Add, for example, --opt-shapes {shlex.quote(example)} and, for a range, "
            "--min-shapes and --max-shapes.",
        )
    profiles = {}
    for value in dynamic:
        low, middle, high = (shapes.get(value.name) for shapes in given)
        middle = middle or high or low or ()
        if value.name == frames and low is None:
            low = typical_shape(value, 1)
        profile = profiles[value.name] = Profile(low or middle, middle, high or middle)
        if not len(profile.min) == len(profile.opt) == len(profile.max) or not all(
            a <= b <= c for a, b, c in zip(profile.min, profile.opt, profile.max, strict=True)
        ):
            raise BadInput(
                f"The shapes of '{value.name}' must rise or stay, from --min-shapes through "
                "--opt-shapes to --max-shapes, on every axis."
            )
    return profiles
