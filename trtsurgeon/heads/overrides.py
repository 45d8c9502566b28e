"""Parsing --head and --box-format, which correct how outputs are read."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

from trtsurgeon.errors import BadInput
from trtsurgeon.pipeline import BOX_FORMATS, Field, Head, Role
from trtsurgeon.pipeline.head import BoxFormat

_ROLES: tuple[Role, ...] = get_args(Role)
_SPELLING = (
    "Write OUTPUT=ROLE,ROLE:COLUMNS,... as in output0=box,score,class,keypoint:17x3. "
    f"The roles are {', '.join(_ROLES)}. OUTPUT=values reads it as no head."
)


@dataclass(frozen=True)
class Overrides:
    fields: Mapping[str, tuple[Field, ...]]  # by output; none for plain values
    keypoint_width: int | None = None
    box_format: BoxFormat | None = None

    @classmethod
    def parse(cls, heads: str | Iterable[str] | None, box_format: str | None) -> Overrides:
        coding = next((known for known in BOX_FORMATS if known == box_format), None)
        if coding != box_format:
            raise BadInput(f"--box-format is one of {', '.join(BOX_FORMATS)}.")
        fields: dict[str, tuple[Field, ...]] = {}
        keypoint_width = None
        for text in [heads] if isinstance(heads, str) else heads or ():
            output, _, words = text.rpartition("=")
            fields[output] = ()
            for word in words.split(",") if words != "values" or not output else ():
                parsed = re.fullmatch(r"\s*([a-z]+)(?::([1-9]\d{0,8})(?:x([23]))?)?\s*", word)
                role = next((role for role in _ROLES if parsed and role == parsed[1]), None)
                if not output or parsed is None or role is None:
                    raise BadInput(f"--head cannot read {text!r}. {_SPELLING}")
                width = int(parsed[2] or (4 if role == "box" else 1)) * int(parsed[3] or 1)
                needed = {"box": 4, "angle": 1, "objectness": 1, "class": 1}.get(role, width)
                if (role == "keypoint") != bool(parsed[3]) or width != needed:
                    raise BadInput(f"--head cannot take {word!r} in {text!r}. {_SPELLING}")
                keypoint_width = int(parsed[3]) if parsed[3] else keypoint_width
                start = fields[output][-1].stop if fields[output] else 0
                fields[output] += (Field(output, role, start, start + width),)
        return cls(fields, keypoint_width, coding)

    def apply(self, heads: Sequence[Head], shapes: Mapping[str, Sequence[int]]) -> list[Head]:
        """`shapes` are those of all the model's outputs."""
        heads = list(heads)
        for name, fields in self.fields.items():
            if name not in shapes:
                names = ", ".join(map(repr, shapes))
                raise BadInput(f"--head names {name!r}, but the outputs are {names}.")
            heads = _with_output(heads, name, fields, shapes)
        changes: dict[str, Any] = {
            "box_format": self.box_format,
            "keypoint_width": self.keypoint_width,
        }
        changes = {key: value for key, value in changes.items() if value}
        return [_checked(replace(head, **changes), shapes) for head in heads if head.fields]


def _rows(head: Head, name: str, shape: Sequence[int]) -> tuple[tuple[int, ...], int]:
    """The lengths of the axes of its rows, and its width."""
    shape = (shape[0], *shape[2:], shape[1]) if name in head.channels_first else shape
    return tuple(shape[: head.row_axes]), math.prod(shape[head.row_axes :])


def _with_output(
    heads: list[Head], name: str, fields: tuple[Field, ...], shapes: Mapping[str, Sequence[int]]
) -> list[Head]:
    shape = tuple(shapes[name])
    home = next((head for head in heads if name in head.outputs), None)
    others = [
        replace(
            head,
            fields=tuple(field for field in head.fields if field.output != name),
            channels_first=head.channels_first - {name},
        )
        for head in heads
    ]
    if not fields:
        return others
    is_mask = [field.role for field in fields] == ["mask"]
    forms = [home] if home else []
    forms += [Head((), axes) for axes in (len(shape) - 1, len(shape), 2, 1) if axes > 0]
    if len(shape) > 2:
        forms.append(Head((), len(shape) - 1, channels_first=frozenset([name])))
    for form in forms:
        rows, width = _rows(form, name, shape)
        if is_mask and len(shape) - form.row_axes > 1:
            fields = (replace(fields[0], stop=width),)
        elif is_mask or width != fields[-1].stop:
            continue
        if form is home:
            place = heads.index(form)
        else:
            places = (
                place
                for place, head in enumerate(others)
                if head.fields and _rows(head, head.outputs[0], shapes[head.outputs[0]])[0] == rows
            )
            place = next(places, len(others))
            others.append(form)
        others[place] = replace(
            others[place],
            fields=(*others[place].fields, *fields),
            channels_first=others[place].channels_first | (form.channels_first & {name}),
        )
        return others
    raise BadInput(
        f"--head gives {name!r} {fields[-1].stop} columns, but its shape is {list(shape)}. "
        "Name every column; unknown:N stands for N of them."
    )


def _checked(head: Head, shapes: Mapping[str, Sequence[int]]) -> Head:
    """Without what was read for columns that now have other roles."""
    for role in ("box", "angle", "objectness", "class"):
        if sum(field.role == role for field in head.fields) > 1:
            raise BadInput(
                f"With --head, {', '.join(head.outputs)} have more than one {role}. "
                "Call the others unknown."
            )
    weights, scores = head.field("coefficient"), head.field("score")
    maps = [
        name
        for name, shape in shapes.items()
        if weights and len(shape) == 4 and shape[1] == weights.width and name not in head.outputs
    ]
    has_background = scores and head.background is not None and head.background < scores.width
    return replace(
        head,
        prototypes=maps[0] if len(maps) == 1 else None,
        background=head.background if has_background else None,
        heatmaps=head.heatmaps if head.field("keypoint") else None,
    )
