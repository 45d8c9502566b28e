"""Applying the user's flags to the head that was read, or asking for them."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Model
from trtsurgeon.graph.evaluate import RESHAPES
from trtsurgeon.graph.walking import nodes_behind
from trtsurgeon.heads.choices import Choices
from trtsurgeon.heads.overrides import Overrides
from trtsurgeon.pipeline import Head

_KNOWN_ROLES = ("box", "angle", "objectness", "score", "class", "keypoint", "coefficient")
_HEAD_CURE = (
    "If an output holds a decoded box and scores in each row, name its columns, as in --head {} "
    "--box-format cxcywh. An objectness is written box,objectness,score:N. Otherwise export the "
    "model with its decoding."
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
        raise BadInput.of(f"The outputs {listed} {problem}.", _HEAD_CURE.format(_example(shapes)))
    head = heads[0]
    if choices.score_activation:
        activation: Any = None if choices.score_activation == "none" else choices.score_activation
        is_kept = activation == head.activation or head.activation is None
        head = replace(head, activation=activation, background=head.background if is_kept else None)
    return head


def _example(shapes: Mapping[str, list[int]]) -> str:
    """The usual columns of outputs with these shapes, for the user to confirm or correct."""
    widths = {name: min(shape[1:], default=1) for name, shape in shapes.items()}
    (first, width), *others = sorted(widths.items(), key=lambda item: item[1] != 4)
    if width == 4 and len(others) == 1:
        ((second, classes),) = others
        return " --head ".join(map(shlex.quote, [f"{first}=box", f"{second}=score:{classes}"]))
    is_whole_head = width > 4 and not others
    return shlex.quote(f"{first}=box,score:{width - 4 if is_whole_head else 'CLASSES'}")


def check_columns(head: Head, shapes: Mapping[str, list[int]], choices: Choices) -> None:
    roles: list[str] = [field.role for field in head.fields]
    spelled = " --head ".join(map(shlex.quote, _with_one_score(head).spelled()))
    named = _HEAD_CURE.format(spelled if "box" in roles else _example(shapes))
    scores = head.field("score")
    if not head.per_image and not head.selection:
        raise refusal(head, "Its outputs have no batch axis.", "Export it with one.")
    if not head.per_image or head.count:
        problem = "Its rows are a list of any length, so the model has its own post-processing."
        cure = "Export it without that, or rewrite it as it is with `trtsurgeon replace --static`."
        if choices.library is None:
            names = "picodet, ppyoloe or ppyoloe-legacy" if head.selection == "nms" else "rtdetr"
            cure += f" For one of Paddle's, add --library {names}."
        raise refusal(head, problem, cure)
    if scores is None or "box" not in roles or any(roles.count(r) > 1 for r in _KNOWN_ROLES):
        raise refusal(head, "It needs one box and one group of score columns in each row.", named)
    _check_roles(head, choices)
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
        raise refusal(head, problem, "Add --box-format xyxy, yxyx, cxcywh or ltwh.")


def _with_one_score(head: Head) -> Head:
    """For the user to confirm: a lone score beside those of the classes is mostly an objectness."""
    scores = sorted((f for f in head.fields if f.role == "score"), key=lambda field: field.width)
    if len(scores) != 2 or scores[0].width > 1 or head.field("objectness"):
        return head
    fields = (replace(f, role="objectness") if f == scores[0] else f for f in head.fields)
    return replace(head, fields=tuple(fields))


def _check_roles(head: Head, choices: Choices) -> None:
    """Columns that the results have no place for must be given up by name."""
    named = Overrides.parse(choices.head, None).fields
    strange = [field for field in head.fields if field.role not in _KNOWN_ROLES]
    lost = [f for f in strange if f.output not in named or f.role not in ("unknown", "index")]
    if not lost:
        return
    fields = (replace(f, role="unknown") if f in strange else f for f in head.fields)
    spelled = dict(zip(head.outputs, replace(head, fields=tuple(fields)).spelled(), strict=True))
    used = {field.output for field in head.fields if field not in strange}
    outputs = dict.fromkeys(field.output for field in lost)
    flags = head_flags(spelled[name] if name in used else f"{name}=values" for name in outputs)
    problem = f"The {lost[0].role} columns of '{lost[0].output}' would be left out of the results."
    raise refusal(head, problem, f"To accept that, add {flags}. To name them, change that flag.")


def check_outputs(model: Model, head: Head, choices: Choices) -> None:
    """The results take the place of all outputs. Only the head's own inner tensors go unasked."""
    graph, named = model.graph, Overrides.parse(choices.head, None).fields
    used = [value for value in graph.outputs if value.name in (*head.outputs, head.prototypes)]
    inner = {value for node in nodes_behind(graph, used, ()) for value in node.outputs}
    box = next(value for value in used if value.name == head.outputs[0]).shape or ()
    rows = (box[0], *box[2:]) if head.outputs[0] in head.channels_first else box[: head.row_axes]
    lost = []
    for value in (v for v in graph.outputs if v not in used and v.name not in named):
        source = value
        while source not in inner and (node := source.made_by(*RESHAPES, "Transpose", "Sigmoid")):
            source = node.inputs[0]
        if source not in inner or (value.shape or ())[: len(rows)] == rows:
            lost.append(value.name)
    if lost:
        raise refusal(
            head,
            f"The results have no place for the model's {', '.join(map(repr, lost))}.",
            f"To go without, add {head_flags(f'{name}=values' for name in lost)}. Plain `replace` "
            "keeps every output.",
        )


def head_flags(texts: Iterable[str]) -> str:
    return " ".join(f"--head {shlex.quote(text)}" for text in texts)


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
