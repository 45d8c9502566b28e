"""torchvision's loops over detections, which paste masks and decode keypoints.

Their bodies are a hundred nodes of index arithmetic, spelled differently by each opset and
optimizer. So they are matched by their inputs and their one Resize, and then by behaviour: the loop
and our op must agree on boxes chosen to reach every border and every special case.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Array, Builder, Dim, Node, Value
from trtsurgeon.graph.columns import trace_column
from trtsurgeon.graph.lengths import single_length
from trtsurgeon.graph.probing import Probe, ProbeFailed, scratch
from trtsurgeon.rules.base import Policy, Refusal, Rule, require_opset

_PROBE_SIDES = ((61, 47), (83, 52))  # two lengths for each side of an image whose size varies


def _per_row_inputs(loop: Node, mode: str) -> tuple[Value, list[Value]] | None:
    """The maps and the other tensors that the loop reads, if it resizes one map per row."""
    resizes = [node for body in loop.bodies for node in body.walk() if node.is_op("Resize")]
    tensors = [
        value
        for value in loop.reads()
        if value.constant is None and value.lengths is None and 0 not in (value.shape or ())
    ]
    maps = [value for value in tensors if value.rank == 4]
    if (
        [node.attrs.get("mode") for node in resizes] != [mode]
        or len(maps) != 1
        or not loop.input(0)
    ):
        return None
    shape = maps[0].shape or ()
    if maps[0].dtype != np.float32 or single_length(loop.inputs[0]) != shape[0]:
        return None
    if not all(isinstance(dim, int) and dim > 0 for dim in shape[1:]):
        return None
    require_opset(loop)
    return maps[0], [value for value in tensors if value is not maps[0]]


def _run_loop(
    loop: Node, inputs: Sequence[Value], arrays: Sequence[Array], symbols: Mapping[Dim, int]
) -> list[Array]:
    """The loop's outputs for as many rows as the arrays have."""
    rows, trips = (inputs[0].shape or ())[0], loop.inputs[0]
    bound = {
        dim: length
        for dim, length in {**symbols, rows: len(arrays[0])}.items()
        if isinstance(dim, str)
    }
    try:
        if isinstance(rows, str):
            return Probe(inputs, loop.outputs, open_lengths=True).run(*arrays, symbols=bound)
        return Probe([*inputs, trips], loop.outputs, open_lengths=True).run(
            *arrays, np.array(len(arrays[0])), symbols=bound
        )
    except ProbeFailed as failure:
        raise Refusal(f"the loop cannot be checked: {failure}") from failure


def _require_same(
    op: ops.PluginOp, arrays: Sequence[Array], found: Sequence[Array], what: str
) -> None:
    b, inputs = scratch(*arrays)
    expected = Probe(inputs, op.define(b, inputs)).run(*arrays)
    if len(found) != len(expected) or not all(
        wanted.shape == given.shape and np.allclose(wanted, given, rtol=1e-6, atol=1e-6)
        for wanted, given in zip(expected, found, strict=True)
    ):
        raise Refusal(f"the loop does not {what} as torchvision does")


def _probe_maps(maps: Value, rows: int) -> Array:
    return np.random.default_rng(0).standard_normal(
        (rows, *map(int, (maps.shape or ())[1:])), np.float32
    )


@dataclass
class PasteMasks(Rule):
    kind = "masks"
    anchors = ("Loop",)

    masks: Value
    boxes: Value
    size: list[int | Value]
    nodes: list[Node]

    @classmethod
    def match(cls, node: Node, policy: Policy) -> PasteMasks | None:
        masks, others = _per_row_inputs(node, "linear") or (None, [])
        if masks is None or len(others) != 1 or len(node.outputs) != 1:
            return None
        (boxes,), rows = others, (masks.shape or ())[0]
        if boxes.dtype != np.int64 or boxes.shape != (rows, 4) or (masks.shape or ())[1] != 1:
            return None
        carriers = {
            dim: v for v in node.reads() if isinstance(dim := single_length(v), str) and dim != rows
        }
        trials = dict(zip(carriers, _PROBE_SIDES, strict=False))

        def run(corners: Array, trial: int = 0) -> tuple[Array, Array]:
            maps = _probe_maps(masks, len(corners))
            symbols: dict[Dim, int] = {dim: sides[trial] for dim, sides in trials.items()}
            return maps, _run_loop(node, [masks, boxes], [maps, corners], symbols)[0]

        images = [(0, 0, *run(np.zeros((1, 4), np.int64), trial)[1].shape)[-2:] for trial in (0, 1)]
        height, width = images[0]
        pixels = [np.arange(side, dtype=np.int32) for side in (height, width)]
        for corners in _border_boxes(height, width).reshape(-1, 3, 4):  # each fills a whole image
            maps, pasted = run(corners)
            arrays = [maps[:, 0], corners.astype(np.int32), *pixels]
            _require_same(ops.PasteMasks(), arrays, [pasted], "paste masks")
        sources: dict[tuple[int, ...], int | Value] = {(side, side): side for side in images[0]}
        sources |= {sides: carriers[dim] for dim, sides in trials.items()}
        size = list(zip(*images, strict=True))
        if not sources.keys() >= set(size):
            raise Refusal("the size of the pasted masks is neither fixed nor that of a tensor")
        return cls(masks, boxes, [sources[sides] for sides in size], [node])

    def rewrite(self, b: Builder) -> str:
        lengths = (
            b.shape(side) if isinstance(side, int) else b.reshape(side, 1) for side in self.size
        )
        pixels = (b.cast(b.positions(length), np.int32) for length in lengths)
        inputs = b.squeeze(self.masks, 1), b.cast(self.boxes, np.int32), *pixels
        b.replace(self.nodes[0].output, *ops.PasteMasks().add(b, *inputs))
        return ops.PasteMasks.op_type


def _border_boxes(height: int, width: int) -> Array:
    def spans(side: int) -> list[tuple[int, int]]:
        last, middle = side - 1, side // 2
        return [
            (0, last),
            (-3, middle),
            (middle, side + 4),
            (-2, side + 1),
            (0, 0),
            (last, last),
            (middle, middle),
            (1, 2),
            (middle // 3, middle),
        ]

    xs, ys = spans(width), spans(height)
    pairs = zip(xs * 2, ys + ys[4:] + ys[:4], strict=True)
    return np.array([(x1, y1, x2, y2) for (x1, x2), (y1, y2) in pairs], np.int64)


@dataclass
class Keypoints(Rule):
    kind = "keypoints"
    anchors = ("Loop",)

    heatmaps: Value
    boxes: Value
    nodes: list[Node]

    @classmethod
    def match(cls, node: Node, policy: Policy) -> Keypoints | None:
        heatmaps, others = _per_row_inputs(node, "cubic") or (None, [])
        if heatmaps is None:
            return None
        wanted = ((heatmaps.shape or ())[0], 4)
        boxes = next(
            (source for value in others if (source := trace_column(value).source).shape == wanted),
            None,
        )
        if boxes is None or boxes.dtype != np.float32:
            return None
        random = np.random.default_rng(1)
        sides = np.concatenate(
            [[[0, 0], [0.4, 9], [1, 1.5], [7, -2], [16, 16]], random.uniform(1, 90, (7, 2))]
        )
        corner = random.uniform(-5, 50, sides.shape).round(2)
        arrays = [
            _probe_maps(heatmaps, len(sides)),
            np.hstack([corner, corner + sides]).astype(np.float32),
        ]
        _require_same(
            ops.Keypoints(),
            arrays,
            _run_loop(node, [heatmaps, boxes], arrays, {}),
            "decode keypoints",
        )
        return cls(heatmaps, boxes, [node])

    def rewrite(self, b: Builder) -> str:
        results = ops.Keypoints().add(b, self.heatmaps, self.boxes)
        for old, new in zip(list(self.nodes[0].outputs), results, strict=True):
            b.replace(old, new)
        return ops.Keypoints.op_type
