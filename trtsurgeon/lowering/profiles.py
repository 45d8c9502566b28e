"""Input shapes as users type them, checked against the model."""

from __future__ import annotations

import math
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Model, Value
from trtsurgeon.pipeline import FRAMES, Preparation
from trtsurgeon.runtime.tensors import Lengths, Profile

# "images:1x3x640x640,boxes:100x4", several such strings, or a mapping.
ShapesLike = str | Sequence[str] | Mapping[str, Sequence[int]] | None

_LONGEST_AXIS = 2**31 - 1
_FULL_HD = 1080, 1920
_LARGEST_FRAME = 4096  # on each side, by default
_LENGTHS = r"[\[(]?\s*(\d{1,20}(?:\s*[xX\N{MULTIPLICATION SIGN},]\s*\d{1,20})*),?\s*[\])]?"
# A name may hold colons, as TensorFlow's do, so the lengths are what follows the last one.
_ENTRY = re.compile(rf"\s*(.+?):\s*{_LENGTHS}\s*(?:,(?=\D|\d+[^,]*:)|(?<=[\])]\s)|,?\s*$)")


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


def dynamic_inputs(model: Model) -> set[str]:
    return {value.name for value in model.graph.fed_inputs if value.static_shape is None}


def typical_shape(value: Value, side: int) -> Lengths:
    """A guess at a dynamic input's shape: one image, and `side` for other open lengths."""
    shape = value.shape or ()
    return tuple(
        dim if isinstance(dim, int) else 1 if axis == 0 and len(shape) > 2 else side
        for axis, dim in enumerate(shape)
    )


def _example_shapes(
    inputs: Sequence[Value], given: Mapping[str, Lengths], frames: str | None
) -> dict[str, Lengths]:
    """Shapes that fit each other, and those that are given."""
    pictures = sorted(filter(_is_picture, inputs), key=lambda value: value.name not in given)
    known: dict[object, int] = {}
    shapes: dict[str, Lengths] = {}
    for value in sorted(inputs, key=lambda value: (value.name not in given, value not in pictures)):
        guess = list(given.get(value.name) or typical_shape(value, 640))
        if value.name in given:
            pass
        elif value.name == frames:
            guess[1:3] = _FULL_HD
        elif value.rank == 4 and value in pictures and guess[1:] == [640] * 3:
            guess[1] = _channels(value)
        elif guess and pictures and pictures[0].name in shapes:  # such as each image's size
            guess[0] = shapes[pictures[0].name][0]
        dims = zip(value.shape or (), guess, strict=False)
        shapes[value.name] = tuple(
            dim if isinstance(dim, int) else known.setdefault(dim, length) for dim, length in dims
        )
    return shapes


def _is_picture(value: Value) -> bool:
    """A batch of images, and not of feature maps with boxes to pool."""
    if value.shape is None or value.rank != 4:
        return False
    is_open = all(isinstance(dim, str) for dim in value.shape[1:])
    return is_open or not {1, 3}.isdisjoint(value.shape[1::2])


def _channels(value: Value) -> int:
    for conv in (node for node in value.consumers if node.is_op("Conv")):
        if weights := conv.inputs[1].static_shape:
            return int(weights[1] * conv.attrs.get("group", 1))
    return 3


def _default_frames(
    frames: Value,
    preparation: Preparation,
    least: dict[str, Lengths],
    typical: dict[str, Lengths],
    most: dict[str, Lengths],
) -> None:
    """Smaller frames cost an engine nothing, and `Engine.detect` gives it the network's size."""
    given = typical.get(FRAMES) or most.get(FRAMES) or least.get(FRAMES)
    batch = (frames.shape or ())[0]
    if given:
        typical[FRAMES], largest = given, given[1:3]
    else:
        batch = batch if isinstance(batch, int) else 1
        typical[FRAMES] = batch, *_FULL_HD, 3
        side = max(_LARGEST_FRAME // math.isqrt(batch), *_FULL_HD)  # TensorRT's plan casts them all
        largest = side, side
    sides = map(max, largest, (preparation.height, preparation.width))
    most.setdefault(FRAMES, (typical[FRAMES][0], *sides, 3))
    least.setdefault(FRAMES, typical_shape(frames, 1))


def make_profiles(
    inputs: Sequence[Value],
    least: ShapesLike,
    typical: ShapesLike,
    most: ShapesLike,
    preparation: Preparation | None = None,
) -> dict[str, Profile]:
    """A profile for each dynamic input. A flag that is left out follows the others.

    `preparation` is that of an end-to-end model, whose frames have defaults of their own.
    """
    flags = {"--min-shapes": least, "--opt-shapes": typical, "--max-shapes": most}
    given = [checked_shapes(shapes, flag, inputs) for flag, shapes in flags.items()]
    dynamic = [value for value in inputs if value.static_shape is None]
    frames = FRAMES if preparation else None
    for value in dynamic:
        if preparation and value.name == FRAMES:
            _default_frames(value, preparation, *given)
    if missing := [value for value in dynamic if not any(value.name in shapes for shapes in given)]:
        shapes = _example_shapes(inputs, given[0] | given[2] | given[1], frames)
        example = ",".join(f"{v.name}:{'x'.join(map(str, shapes[v.name]))}" for v in missing)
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
        profile = profiles[value.name] = Profile(low or middle, middle, high or middle)
        if not len(profile.min) == len(profile.opt) == len(profile.max) or not all(
            a <= b <= c for a, b, c in zip(profile.min, profile.opt, profile.max, strict=True)
        ):
            raise BadInput(
                f"The shapes of '{value.name}' must rise or stay, from --min-shapes through "
                "--opt-shapes to --max-shapes, on every axis."
            )
    return profiles
