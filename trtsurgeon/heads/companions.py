"""Outputs beside a head's own: the masks of its queries, and a head that only served training."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from trtsurgeon.graph import Model
from trtsurgeon.heads.choices import Choices
from trtsurgeon.heads.correcting import head_flags
from trtsurgeon.heads.overrides import Overrides
from trtsurgeon.heads.tracing import Tracer
from trtsurgeon.pipeline import Head
from trtsurgeon.progress import log

_MOST_QUERIES = 1024  # that PrototypeMasks weighs
_LEAST_SIDE = 8  # a shorter axis holds coordinates


def without_training_heads(heads: Sequence[Head], choices: Choices) -> Choices:
    """Of raw heads with the same columns, the last is the main one, as YOLOv9 writes them."""
    forms = {tuple(replace(field, output="") for field in head.fields) for head in heads}
    are_raw = all(len(head.outputs) == 1 and not head.selection for head in heads)
    if len(heads) < 2 or len(forms) > 1 or not are_raw or choices.head:
        return choices
    *others, main = (head.outputs[0] for head in heads)
    log.warning(
        "'%s' is taken as the main head, and %s as one for training. If it is the other way round, "
        "add %s.",
        *(main, ", ".join(map(repr, others)), head_flags([f"{main}=values"])),
    )
    return replace(choices, head=[f"{name}=values" for name in others])


def with_query_masks(
    model: Model,
    head: Head,
    shapes: Mapping[str, Sequence[int]],
    size: tuple[int, int],
    choices: Choices,
) -> Head:
    """Where an output has a map of logits over the whole input for each of a DETR's queries."""
    if not head.has_queries or head.prototypes or head.channels_first:
        return head
    named, tracer = Overrides.parse(choices.head, None).fields, Tracer(model.graph)
    queries = shapes[head.outputs[0]][1] if head.per_image else 0

    def covers_the_input(shape: Sequence[int]) -> bool:
        if len(shape) != 4 or shape[1] != queries or min(shape[2:]) < _LEAST_SIDE:
            return False
        return abs(shape[2] * size[1] / size[0] - shape[3]) <= 1

    masks = [
        value.name
        for value in model.graph.outputs
        if value.name not in named and value.is_float and covers_the_input(shapes[value.name])
        if not tracer.has_probability(origin := tracer.trace(value)) and not origin.is_whole
    ]
    if len(masks) != 1 or queries > _MOST_QUERIES:
        return head
    fields = tuple(field for field in head.fields if field.output != masks[0])
    return replace(head, fields=fields, prototypes=masks[0])
