"""Where a head puts the box of an anchor whose place in the picture is known.

The graph's decoding runs by itself, on made-up maps in which one cell stands out. So the result
depends neither on the weights nor on what the model finds in a picture, and holds behind a TopK or
an NMS too. In every coding in use, a cell of zeros gives a box around that cell, and higher values
move its centre right and down, if at all.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from trtsurgeon.graph import Array, Graph, Model, Node, Tensors, Value
from trtsurgeon.graph.probing import ProbeFailed
from trtsurgeon.graph.walking import nodes_behind
from trtsurgeon.heads.network_inputs import NetworkInputs
from trtsurgeon.heads.pieces import data_reads, piece
from trtsurgeon.heads.stem import Stem
from trtsurgeon.pipeline import BOX_FORMATS, Head, Pipeline, Preparation, Selection, reference
from trtsurgeon.pipeline.head import BoxFormat

_LAYERS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum")
_SAMPLING = ("GridSample", "RoiAlign", "Attention")
_MOST_BINS = 64  # a layer with so few weights sums a side's distribution, as part of the decoding
_CELLS = ((0.86, 0.36), (0.3, 0.8), (0.6, 0.14))  # x and y, on both sides of the diagonal
_NEUTRAL, _RAISED = 0.02, 4  # the first still passes an export's own score threshold
_BACKGROUND = (-12, -4)
_FEWEST_CELLS = 4  # along a side
_SLACK = 0.75  # in cells: an anchor is at a cell's centre or at its corner
_EXACT = 0.05  # in cells; the neutral level itself moves a box by 0.02


@dataclass(frozen=True, eq=False)
class Anchor:
    place: Array  # x and y of its cell's centre, in the input's pixels
    is_neutral: bool
    outputs: Tensors
    row: int


@dataclass(frozen=True, eq=False)
class Anchors:
    size: Preparation
    anchors: Sequence[Anchor]
    stride: Array  # x and y, in the input's pixels
    is_cut_short: Array  # then the stride is only estimated
    spans: Sequence[int]  # in cells, of a box with level bins. Empty where its sides have none

    @property
    def slack(self) -> Array:
        return np.asarray(self.stride * (_SLACK + self.is_cut_short))

    def inexact_box(self, head: Head, in_shares: bool) -> str | None:
        """For a library in which a neutral box is centred on its cell, and sized by its bins."""
        if self.is_cut_short.any():
            return None
        for anchor in (anchor for anchor in self.anchors if anchor.is_neutral):
            centre, edges = self._box(anchor, head, in_shares)
            if self._is_clipped(edges).any():
                continue
            if (np.abs(centre - anchor.place) > _EXACT * self.stride).any():
                return _in_words(anchor, "a box around", centre)
            sides = edges[1] - edges[0]
            errors = (np.abs(sides / self.stride - span).max() for span in self.spans)
            if not head.field("angle") and min(errors, default=0) > _EXACT:
                return _in_words(anchor, "a box whose sides are", sides)
        return None

    def _is_clipped(self, edges: Array) -> Array:
        sides = np.array([self.size.width, self.size.height])
        return np.asarray((np.abs(edges - [0 * sides, sides, sides - 1]) < 0.01).any(0))

    def misplaced_box(self, head: Head, in_shares: bool) -> str | None:
        """The first that lies away from its cell under this reading, in words."""
        for anchor in self.anchors:
            centre, edges = self._box(anchor, head, in_shares)
            error = np.where(self._is_clipped(edges), 0, centre - anchor.place)
            if ((np.abs(error) if anchor.is_neutral else -error) > self.slack).any():
                return _in_words(anchor, "a box around", centre)
        return None

    def misplaced_keypoint(self, pipeline: Pipeline) -> str | None:
        for anchor in (anchor for anchor in self.anchors if anchor.is_neutral):
            keypoints = reference.decoded_keypoints(anchor.outputs, pipeline)
            for point in () if keypoints is None else keypoints[anchor.row, :, :2]:
                if (np.abs(point - anchor.place) > 2 * self.slack).any():
                    return _in_words(anchor, "a keypoint at", point)
        return None

    def fitting_format(self, head: Head) -> BoxFormat | None:
        """In pixels or normalized, and the head's own if that fits."""
        formats: Sequence[BoxFormat] = ["cxcywh"] if head.field("angle") else BOX_FORMATS
        # "ltwh" comes last, since centres fit it too where a neutral box has no size.
        own = [head.box_format] if head.box_format and head.box_format != "ltwh" else []
        for box_format, in_shares in product([*own, *formats], [False, True]):
            if not self.misplaced_box(replace(head, box_format=box_format), in_shares):
                return box_format
        return None

    def form_a_grid(self, head: Head) -> bool:
        """Under any reading, unlike boxes that come straight from a layer or from a table."""
        for is_neutral in (True, False):
            group = [anchor for anchor in self.anchors if anchor.is_neutral == is_neutral]
            places = np.array([anchor.place for anchor in group])
            corners = np.array([self._box(anchor, head, False)[1][0] for anchor in group])
            if len(group) == len(_CELLS) and all(
                any(_is_linear(place, corner) for place in places.T) for corner in corners.T
            ):
                return True
        return False

    def _box(self, anchor: Anchor, head: Head, in_shares: bool) -> tuple[Array, Array]:
        """Its centre, and its first corner beside its second one twice."""
        pipeline = Pipeline(None, self.size, head, Selection(0), in_shares)
        box = reference.decoded_boxes(anchor.outputs, pipeline)[anchor.row]
        low, high = (box[:2], box[:2]) if pipeline.is_rotated else (box[:2], box[2:])
        return (low + high) / 2, np.array([low, high, high])


def _is_linear(places: Array, edges: Array) -> bool:
    is_free = np.isfinite(edges) & (np.abs(edges) > 1e-4)  # the others may be clipped
    places, edges = places[is_free], edges[is_free]
    if len(set(places)) < 2 or not np.ptp(edges):
        return False
    errors = np.polyval(np.polyfit(places, edges.astype(np.float64), 1), places) - edges
    return bool(np.abs(errors).max() < 0.05 * np.ptp(edges))


def _in_words(anchor: Anchor, what: str, point: Array) -> str:
    (x, y), (found_x, found_y) = anchor.place, point
    return f"Its anchor at x {x:.0f}, y {y:.0f} gets {what} x {found_x:.4g}, y {found_y:.4g}."


def probe_anchors(
    model: Model, inputs: NetworkInputs, head: Head, preparation: Preparation
) -> Anchors | None:
    """None where its rows are not the cells of a map, or its decoding does not run by itself."""
    graph = model.graph
    stem = Stem.of(graph, inputs.image)
    outputs = [value for value in graph.outputs if value.name in head.outputs]
    view = None if head.has_queries else stem.view(preparation)
    maps = _last_maps(graph, outputs, inputs.image, view.sides) if view else {}
    cells = np.array(max(((shape[2], shape[1]) for shape in maps.values()), default=(0, 0)))
    if view is None or cells.min() < _FEWEST_CELLS:
        return None
    others = [value for value in graph.fed_inputs if value is not inputs.image]
    fixed, random = inputs.blank_feed(), np.random.default_rng(0)
    ground = [
        np.broadcast_to(random.uniform(*_BACKGROUND, (shape[0], 1, 1)), (inputs.batch, *shape))
        for shape in maps.values()
    ]

    def decode(run: Callable[..., list[Array]], cell: Array | None, level: float) -> Tensors:
        arrays = [
            np.array(each, value.dtype, order="C") for each, value in zip(ground, maps, strict=True)
        ]
        for array in arrays:
            if cell is not None and array.shape[:1:-1] == tuple(cells):
                array[:, :, cell[1], cell[0]] = level
        results = run(*arrays, *(fixed[value.name] for value in others))
        return {value.name: array[:1] for value, array in zip(outputs, results, strict=True)}

    anchors = []
    try:
        run = piece(graph, [*maps, *others], outputs)
        blank = decode(run, None, 0)
        for level, cell in product([_NEUTRAL, _RAISED], (np.array(_CELLS) * cells).astype(int)):
            found = decode(run, cell, level)
            if (row := _row_that_stands_out(head, blank, found)) is not None:
                place = view.in_input((cell + 0.5) / cells)
                anchors.append(Anchor(place, level == _NEUTRAL, found, row))
    except ProbeFailed:
        return None
    stride = np.abs(view.in_input(1 / cells) - view.in_input(0 * cells))
    has_bins = any(node.is_op("Softmax") for node in nodes_behind(graph, outputs, maps))
    spans = [channels // 4 - 1 for channels, _, _ in maps.values()] if has_bins else []
    probed = Anchors(preparation, anchors, stride, np.array(view.sides) % cells > 0, spans)
    return probed if probed.form_a_grid(head) else None


def _row_that_stands_out(head: Head, blank: Tensors, found: Tensors) -> int | None:
    before, after = (reference.class_scores(each, head)[0] for each in (blank, found))
    if head.selection:
        scores = after.max(1)
        return int(scores.argmax()) if scores.max(initial=0) > before.max(initial=0) else None
    boxes = reference.columns(found, head, "box")[0] - reference.columns(blank, head, "box")[0]
    change = np.nan_to_num(np.abs(np.hstack([boxes, after - before])).sum(1))
    return int(change.argmax()) if 0 < np.count_nonzero(change) < len(change) / 4 else None


def _last_maps(
    graph: Graph, outputs: Sequence[Value], image: Value, sides: tuple[int, int]
) -> dict[Value, tuple[int, ...]]:
    """What the last layers give, each with its channels, rows and columns."""
    maps, seen, pending = {}, set(outputs), list(outputs)
    while pending:
        node = (value := pending.pop()).producer
        if shape := _as_map(value, sides):
            maps[value] = shape
        elif value is image or (node and _is_part_of_network(node)):
            return {}
        else:
            fresh = [read for read in dict.fromkeys(data_reads(graph, value)) if read not in seen]
            seen.update(fresh)
            pending += fresh
    return maps


def _is_part_of_network(node: Node) -> bool:
    has_bins = any(value.size and value.size <= _MOST_BINS for value in node.inputs[:2])
    return node.is_op(*_SAMPLING) or (node.is_op(*_LAYERS) and not has_bins)


def _as_map(value: Value, sides: tuple[int, int]) -> tuple[int, ...] | None:
    """A layer's output, with its bias, that has the picture's aspect."""
    shape = tuple(n for n in (value.shape or ())[1:] if isinstance(n, int))
    if value.rank != 4 or len(shape) != 3 or abs(shape[1] * sides[0] / sides[1] - shape[2]) > 2:
        return None
    bias = value.made_by("Add")
    is_biased = bias and bias.inputs[0].made_by(*_LAYERS) and bias.inputs[1].size == shape[0]
    return shape if is_biased or value.made_by(*_LAYERS, "BatchNormalization") else None
