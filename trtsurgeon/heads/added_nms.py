"""Going back to the raw head of a model that --add-nms has written."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from trtsurgeon.errors import REPLACE_AGAIN, BadInput
from trtsurgeon.graph import Model
from trtsurgeon.graph.walking import end_at
from trtsurgeon.heads.choices import Choices
from trtsurgeon.heads.correcting import declared_shapes
from trtsurgeon.pipeline import Head, Pipeline
from trtsurgeon.pipeline.head import OPEN_END


def undo_added_nms(model: Model, added: Pipeline, choices: Choices) -> Choices:
    """Makes the model end as it did before --add-nms. Returns the flags that read it so."""
    if not end_at(model.graph, added.head.outputs):
        raise BadInput.of(
            f"The head '{added.head.outputs[0]}' that --add-nms read is no longer in the model.",
            REPLACE_AGAIN,
        )
    return _as_read(added.head, declared_shapes(model), choices)


def _as_read(head: Head, shapes: Mapping[str, Sequence[int]], choices: Choices) -> Choices:
    """The flags that give the head that --add-nms read. It did not ask whether x comes first."""
    fields = (
        replace(field, stop=shapes[field.output][1 if field.output in head.channels_first else 2])
        if field.stop == OPEN_END
        else field
        for field in head.fields
    )
    return replace(
        choices,
        head=replace(head, fields=tuple(fields)).spelled(),
        box_format=choices.box_format if head.box_format == "xyxy" else head.box_format,
        score_activation="sigmoid" if head.objectness_is_logit else head.activation,
        background_class=head.background,
    )
