"""Telling box, score and class columns apart by the nodes that compute them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from trtsurgeon.graph import Node, Value
from trtsurgeon.heads.tracing import Origin, Tracer, is_best_class
from trtsurgeon.pipeline import Role
from trtsurgeon.pipeline.head import BoxFormat

LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "Add")  # an Add is a source as a bias only


@dataclass(eq=False)
class Column:
    output: Value
    origin: Origin
    is_probability: bool
    role: Role = "unknown"

    @property
    def is_whole(self) -> bool:
        return not self.output.is_float or self.origin.is_whole


def assign(columns: Sequence[Column], role: Role) -> None:
    for column in columns:
        column.role = role


def having(columns: Sequence[Column], role: Role) -> list[Column]:
    return [column for column in columns if column.role == role]


def free_runs(columns: Sequence[Column]) -> list[list[Column]]:
    """Neighbouring columns of one output that have no role yet."""
    runs: list[list[Column]] = [[]]
    for column in columns:
        if column.role != "unknown" or (runs[-1] and runs[-1][-1].output is not column.output):
            runs.append([])
        if column.role == "unknown":
            runs[-1].append(column)
    return [run for run in runs if run]


def contradict(columns: Sequence[Column], declared: Sequence[Role]) -> bool:
    """Whether the graph shows other roles than the metadata, as after an edit."""
    pairs = list(zip(columns, declared, strict=True))
    scores = [column for column, role in pairs if role == "score"]
    box = [column for column, role in pairs if role == "box"]
    is_mixed = any(len({column.is_probability for column in run}) > 1 for run in (scores, box))
    if is_mixed or any(column.is_whole for column in scores):
        return True
    for column, role in pairs:
        is_a_score = column.is_probability and column.origin.values == scores[0].origin.values
        if (is_a_score and role != "score") or (role == "class" and column.is_probability):
            return True
        if role == "coefficient" and (column.is_probability or column.origin.made_by("ArgMax")):
            return True
    return False


def read_detections(columns: Sequence[Column], selectors: Sequence[Node], tracer: Tracer) -> None:
    """Rows that `selectors`, the last first, have chosen."""
    nms = next((node for node in selectors if node.is_op("NonMaxSuppression")), None)
    floats = [column for column in columns if not column.is_whole]
    for ranked in (node.inputs[node.is_op("NonMaxSuppression")] for node in selectors):
        origin = tracer.trace(ranked)
        scores = [column for column in floats if _is_ranked(column, origin, tracer)]
        if len(scores) == 1:
            assign(scores, "score")
            break
    else:
        if len(scores := [column for column in floats if column.is_probability]) == 1:
            assign(scores, "score")

    sides = [tracer.column(nms.inputs[0], -1, 4, place) for place in range(4)] if nms else []
    for run in free_runs(columns):
        # Class offsets are added to all four sides.
        shared = [[column.origin.shares(side) for side in sides] for column in run]
        places = [i for i, hits in enumerate(shared) if any(hits) and not run[i].is_whole]
        places = places if len(places) == 4 else [i for i in places if not all(shared[i])]
        if len(places) == 4 and places[3] - places[0] == 3 and not having(columns, "box"):
            assign(run[places[0] : places[0] + 4], "box")
    for run in free_runs(columns):
        if len(run) == 4 and run[0].output.is_float and nms and not having(columns, "box"):
            assign(run, "box")

    for column in having(columns, "unknown"):
        is_offset = bool(sides) and all(column.origin.shares(side) for side in sides)
        if column.is_whole or (is_offset and having(columns, "box")):
            is_class = not _is_position(column.origin) and not having(columns, "class")
            if is_class or not column.output.is_float or column.origin.terms:
                column.role = "class" if is_class else "index"
    if having(columns, "score") and not having(columns, "box"):
        read_box_beside_scores(columns)


def _is_ranked(column: Column, ranked: Origin, tracer: Tracer) -> bool:
    """Whether it holds what was ranked, or its Sigmoid."""
    sigmoids = [value.made_by("Sigmoid") for value in column.origin.values]
    return column.origin.shares(ranked) or any(
        node and tracer.trace(node.inputs[0]).shares(ranked) for node in sigmoids
    )


def _is_best_class(origin: Origin) -> bool:
    nodes = (value.made_by("ArgMax", "TopK") for value in origin.values)
    is_chosen = all(node and (node.is_op("ArgMax") or is_best_class(node)) for node in nodes)
    return bool(origin.terms) and origin.is_whole and is_chosen


def _is_position(origin: Origin) -> bool:
    """A place among the candidates or the images. An NMS and a NonZero give the class second."""
    if _is_best_class(origin):
        return False
    if not origin.made_by("NonMaxSuppression", "TopK", "NonZero") or len(origin.terms) > 1:
        return False
    ((value, pick),) = origin.terms
    return bool(value.made_by("TopK")) or pick is None or pick.places != {1}


def read_box_beside_scores(columns: Sequence[Column]) -> None:
    """Four columns of their own, or the first four of a row."""
    runs = free_runs(columns)
    starts = {id(next(c for c in columns if c.output is run[0].output)) for run in runs}
    boxes = [run for run in runs if len(run) == 4 or (len(run) == 5 and id(run[0]) in starts)]
    if len(boxes) == 1 and boxes[0][0].output.is_float:
        assign(boxes[0][:4], "box")


def read_class_scores(columns: Sequence[Column], classes: int, is_anchor_free: bool) -> None:
    """A raw head's. The metadata may give the number of `classes`, and say `is_anchor_free`."""
    # Boxes in shares of the sides may end in a Sigmoid too.
    outputs = free_runs(columns)
    scored = [run for run in outputs if all(column.is_probability for column in run)]
    fours = [run for run in outputs if len(run) == 4 and run[0].output.is_float]
    fours = [run for run in fours if not all(c.is_probability for c in run)] or fours
    if len(fours) == 1 and any(run is not fours[0] for run in scored):
        assign(fours[0], "box")
    for run in free_runs(columns):
        points = len(run) if scored and _are_keypoints(run) else _keypoints_at_the_end(run)
        assign([c for c in run[: len(run) - points] if c.is_probability], "score")
    for previous, column in zip([*columns[:1], *columns], columns, strict=False):
        # A class may also be a constant, or come from a table.
        follows = having(columns, "score") == [previous] and not column.origin.terms
        is_class = follows or _is_best_class(column.origin)
        if is_class and column.role == "unknown" and not having(columns, "class"):
            column.role = "class"
    if not having(columns, "box"):
        read_box_beside_scores(columns)

    scores = having(columns, "score")
    for side, column, score in zip(columns, columns[1:], columns[2:], strict=False):
        is_between = (side.role, column.role, score.role) == ("box", "unknown", "score")
        if is_between and not column.origin.terms and side.output is score.output:
            column.role = "objectness"  # YOLOv6 keeps YOLOv5's layout, with ones
            return
    if len(scores) < 2:
        return
    widths = Counter(column.output for column in scores)
    first, *rest = sorted(scores, key=lambda column: widths[column.output] > 1)  # a lone one first
    stands_apart = first.origin.values != rest[0].origin.values and all(
        column.origin.values == rest[0].origin.values for column in rest
    )
    sizes = having(columns, "box")[2:]
    scales_anchors = bool(sizes) and sizes[0].origin.made_by("Exp", "Pow", "Mul")
    is_anchor_based = scales_anchors and first.output is sizes[0].output
    if is_anchor_free:
        is_objectness = stands_apart and len(rest) == classes
    elif classes in (len(rest), len(scores)):
        is_objectness = len(rest) == classes
    else:
        is_objectness = stands_apart or is_anchor_based
    if is_objectness:
        first.role = "objectness"


def _are_keypoints(run: Sequence[Column]) -> bool:
    """Whether all its columns go x, y, visibility."""
    return [column.is_probability for column in run] == [False, False, True] * (len(run) // 3)


def _keypoints_at_the_end(run: Sequence[Column]) -> int:
    """How many columns at its end go x, y, visibility, after some other probability."""
    kinds = [column.is_probability for column in run]
    length = 0
    while kinds[-3:] == [False, False, True] and any(kinds[:-3]):
        kinds, length = kinds[:-3], length + 3
    # In YOLOv5-face, the class follows points that have no visibility.
    return 0 if length == 3 and not kinds[-1] else length


def read_extras(columns: Sequence[Column], turned: Sequence[Origin], channels: int | None) -> int:
    """Angles, keypoints and coefficients. Returns how many numbers a keypoint has.

    `turned` is what the graph takes a cosine of, and `channels` the number of its prototypes.
    """
    width = 3
    for run in free_runs(columns) if having(columns, "box") else ():
        kinds = [column.is_probability for column in run]
        points = [column for column in run if not column.is_probability]
        if len(run) == 1 and any(run[0].origin.shares(angle) for angle in turned):
            assign(run, "angle")
        elif len(run) == channels and not any(kinds):
            assign(run, "coefficient")
        elif _are_keypoints(run) and not any(
            column.origin.made_by(*LAYERS) and not column.origin.is_moved for column in points
        ):
            assign(run, "keypoint")
        elif len(run) % 2 == 0 and all(column.origin.grid for column in run):
            assign(run, "keypoint")
            width = 2
    return width


def box_format(columns: Sequence[Column], nms: Node | None, tracer: Tracer) -> BoxFormat | None:
    box = [column.origin for column in having(columns, "box")]
    if not box:
        return None
    if nms is not None:
        sides = [set(tracer.column(nms.inputs[0], -1, 4, place).terms) for place in range(4)]
        offsets = set.intersection(*sides)
        pairs = zip(box, sides, strict=True)
        if all(set(own.terms) - offsets == side - offsets for own, side in pairs):
            return "cxcywh" if nms.attrs.get("center_point_box") else "xyxy"
    left, right = box[0], box[2]
    if left.grid and not right.grid:
        return "cxcywh"
    # Both corners hold the same position, and a size holds none.
    if (left.grid and math.isclose(left.grid, right.grid)) or any(
        math.isclose(weight, right.terms.get(source, 0)) for source, weight in left.terms.items()
    ):
        return "xyxy"
    if all(origin.made_by(*LAYERS) and not origin.is_moved for origin in box):
        after = [column.role for column in columns[4:6]]
        is_yolox = after == ["objectness", "score"] and columns[0].output is columns[5].output
        return "yolox" if is_yolox and left.made_by("Conv") else "encoded"
    return None
