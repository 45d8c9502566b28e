"""Finding each image's rows behind one list of detections for all, as Paddle's exports end."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trtsurgeon.graph import Array, Builder, Model, Node, Tensors, Value
from trtsurgeon.graph.evaluate import RESHAPES
from trtsurgeon.graph.walking import end_at, exposing, nodes_behind
from trtsurgeon.heads.choices import Choices
from trtsurgeon.heads.libraries import LIBRARIES
from trtsurgeon.heads.network_inputs import NetworkInputs
from trtsurgeon.heads.tracing import SELECTING, Tracer
from trtsurgeon.ops.cpu import on_cpu
from trtsurgeon.pipeline import Head
from trtsurgeon.pipeline.preparation import prepare


def cut_before_list(
    model: Model, inputs: NetworkInputs, heads: Sequence[Head], choices: Choices, picture: Array
) -> Choices | None:
    """Ends the model at each image's rows, if its list holds nothing else, and a library is named.

    Returns the choices, with the thresholds of an NMS that was cut off.
    """
    graph = model.graph
    if choices.library is None or choices.head:
        return None
    if rows := _before_reshape(model):
        end_at(graph, [rows.name])
        return choices
    found = [node for node in graph.nodes if node.is_op("NonMaxSuppression")]
    if len(found) != 1 or len(heads) != 1 or not _only_selects(model, found[0], heads[0]):
        return None
    (nms,), (head,) = found, heads
    overlap, least = (round(float(v.scalar or 0), 6) if (v := nms.input(n)) else 0 for n in (3, 4))
    # Each class's best box, so that the list is not empty. The NMS is cut off or refused anyway.
    nms.inputs = [*nms.inputs[:2], Builder(graph, "best").constant([1], np.int64)]
    library = LIBRARIES[choices.library]
    preparation = replace(inputs.blank, **library.prepares)
    images = np.stack([prepare(picture, preparation)[0]] * inputs.batch)
    with exposing(graph, nms.inputs[:2]):
        outputs = on_cpu(model, "the model")(inputs.blank_feed() | {preparation.input: images})
    if not _is_copied(head, outputs, *(outputs[value.name] for value in nms.inputs[:2])):
        return None
    own: dict[str, Any] = {"iou_threshold": overlap}
    own |= {"score_threshold": least} if least > library.predicts.score_threshold else {}
    end_at(graph, [value.name for value in nms.inputs[:2]])
    return replace(choices, **own | choices.given_of(own))


def _is_copied(head: Head, outputs: Tensors, boxes: Array, scores: Array) -> bool:
    """Whether the list holds the NMS's own boxes, scores and classes, with no step after it."""
    listed = {
        f.role: head.matrix(f.output, outputs[f.output])[:, f.start : f.stop] for f in head.fields
    }
    pairs = zip(listed["class"][:, 0].astype(int), listed["score"][:, 0], strict=True)
    return bool(np.isin(listed["box"], boxes).all()) and all(
        score in scores[:, label : label + 1] for label, score in pairs
    )


def _before_reshape(model: Model) -> Value | None:
    """[B, K, columns], if the model only joins that into [B * K, columns], and counts the K."""
    varying = Tracer(model.graph).varying
    lists = [value for value in model.graph.outputs if value in varying]
    reshape = lists[0].made_by("Reshape", "Squeeze") if len(lists) == 1 else None
    if reshape is None or (lists[0].rank, reshape.inputs[0].rank) != (2, 3):
        return None
    _, rows, columns = reshape.inputs[0].shape or ()
    is_kept = isinstance(rows, int) and (lists[0].shape or ())[-1] == columns
    return reshape.inputs[0] if is_kept else None


def _only_selects(model: Model, nms: Node, head: Head) -> bool:
    """Whether it is the only filter, and the outputs are only its rows and their count."""
    graph, overlap = model.graph, nms.input(3)
    earlier = nodes_behind(graph, nms.inputs[:2], ())
    return (
        not head.per_image
        and {field.role for field in head.fields} - {"index"} == {"class", "score", "box"}
        and {value.name for value in graph.outputs} <= {*head.outputs, head.count}
        and not any(node.is_op(*SELECTING) for node in earlier)
        and all(_keeps_all(n, nms) for n in graph.nodes if n.is_op("NonZero", "Compress"))
        and overlap is not None
        and overlap.scalar is not None
    )


def _keeps_all(node: Node, nms: Node) -> bool:
    """Paddle drops the rows whose class minus the background's is 0, and writes -1 for none."""
    difference = node.inputs[0].made_by("Sub") if node.is_op("NonZero") else None
    if difference is None or (difference.inputs[1].scalar or 0) >= 0:
        return False
    value = difference.inputs[0]
    while move := value.made_by("Cast", "Gather", "Slice", *RESHAPES):
        value = move.inputs[0]
    return value is nms.output
