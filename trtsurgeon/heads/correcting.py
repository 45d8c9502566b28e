"""A model's one head, as the user's flags correct it, or a refusal that names the flags."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Model
from trtsurgeon.heads.choices import Choices
from trtsurgeon.heads.metadata import Declared
from trtsurgeon.heads.overrides import Overrides
from trtsurgeon.pipeline import Head

_KNOWN_ROLES = ("box", "angle", "objectness", "score", "class", "keypoint", "coefficient")
_HEAD_CURE = (
    "If an output holds a decoded box and scores in each row, name its columns, as in --head {} "
    "--box-format cxcywh. Otherwise export the model with its decoding."
)


def refusal(head: Head, problem: str, cure: str) -> BadInput:
    return BadInput.of(f"The head is {head.describe()}. {problem}", cure)


def declared_shapes(model: Model) -> dict[str, list[int]]:
    """Of the outputs, with 1 for each open length."""
    known = {value.name: value.shape or ["?"] * 2 for value in model.graph.outputs}
    return {name: [n if isinstance(n, int) else 1 for n in shape] for name, shape in known.items()}


def corrected_head(
    model: Model, heads: Sequence[Head], shapes: Mapping[str, list[int]], choices: Choices
) -> Head:
    heads = Overrides.parse(choices.head, choices.box_format).apply(heads, shapes)
    if len(heads) != 1:
        listed = ", ".join(f"'{name}' {shape}" for name, shape in shapes.items())
        seen = "; ".join(head.describe() for head in heads)
        problem = f"hold {len(heads)} heads, not one: {seen}" if heads else "show no sign of a head"
        example = shlex.quote(f"{next(iter(shapes))}=box,score:CLASSES")
        raise BadInput.of(f"The outputs {listed} {problem}.", _HEAD_CURE.format(example))
    head = replace(heads[0], class_names=Declared.read(model.metadata).names)
    if choices.score_activation:
        activation: Any = None if choices.score_activation == "none" else choices.score_activation
        is_kept = activation == head.activation or head.activation is None
        head = replace(head, activation=activation, background=head.background if is_kept else None)
    return head


def check_columns(head: Head, shapes: Mapping[str, list[int]], is_named: bool) -> None:
    roles: list[str] = [field.role for field in head.fields]
    spelled = " --head ".join(map(shlex.quote, head.spelled()))
    named = _HEAD_CURE.format(spelled)
    scores = head.field("score")
    if not head.per_image or head.count:
        problem = "Its rows are a list of any length, so the model has its own post-processing."
        raise refusal(head, problem, "Run without --end-to-end; --static fixes its shapes.")
    if scores is None or "box" not in roles or any(roles.count(r) > 1 for r in _KNOWN_ROLES):
        raise refusal(head, "It needs one box and one group of score columns in each row.", named)
    if strange := [role for role in roles if role not in _KNOWN_ROLES and not is_named]:
        problem = f"Its {strange[0]} columns would be left out of the results."
        raise refusal(head, problem, f"To accept that, or to name them, add --head {spelled}.")
    if "class" in roles and scores.width > 1:
        raise refusal(head, "It has both a class and a score for each class.", named)
    if "coefficient" in roles and not head.prototypes:
        raise refusal(head, "No output holds the prototypes for its mask coefficients.", named)
    if "angle" in roles and ("coefficient" in roles or head.box_format != "cxcywh"):
        raise refusal(head, "A rotated box needs a centre and a size, and has no mask.", named)
    cells = sum(rows * columns for rows, columns in head.grids)
    is_yolox = head.box_format == "yolox" and cells == shapes[scores.output][1]
    if head.box_format in ("encoded", "yolox") and not is_yolox:
        problem = "Its boxes come straight from a layer, in a coding that the graph does not show."
        cure = (
            "Export the model with its decoding. If they are coordinates after all, add "
            "--box-format xyxy or --box-format cxcywh."
        )
        raise refusal(head, problem, cure)
    if head.box_format is None:
        problem = "The graph does not show how its boxes are coded."
        raise refusal(head, problem, "Add --box-format xyxy, yxyx or cxcywh.")


def with_background(head: Head, number: int | None) -> Head:
    scores = head.field("score")
    assert scores is not None
    if number is None:
        return head
    if head.field("class"):
        raise refusal(head, "Its rows have one class each.", "Leave out --background-class.")
    if not -1 <= number < scores.width:
        raise BadInput(
            f"--background-class must lie from 0 to {scores.width - 1}, or be -1 for none."
        )
    return replace(head, background=None if number < 0 else number)
