"""Takes the steps behind a YOLO's NMS into it: its keypoints, and the way back to the frame.

As in `head_decoding`, the nodes are run beside the op, and stay unless the two agree.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Array, Builder, Node, Value
from trtsurgeon.graph.probing import Probe, ProbeFailed, scratch
from trtsurgeon.lowering.job import Job
from trtsurgeon.lowering.speed.head_decoding import is_close, map_probe, smooth_sources, trial_shape
from trtsurgeon.pipeline import FramePipeline
from trtsurgeon.pipeline.results import BOXES, KEYPOINTS

_PYRAMIDS = ops.PyramidNms.kind(), ops.HalfPyramidNms.kind()
_KEYPOINT_SCALE = 2  # ultralytics'


def finish_in_nms(job: Job) -> None:
    graph, pipeline = job.model.graph, FramePipeline.read(job.model.metadata)
    results = [v for name in (BOXES, KEYPOINTS) for v in graph.outputs if v.name == name]
    found = [node for node in graph.nodes if node.is_op(*_PYRAMIDS)]
    placements = [node.outputs[1] for node in graph.nodes if node.is_op(ops.Letterbox.kind())]
    if pipeline is None or pipeline.has_masks or not len(found) == len(placements) == 1:
        return
    (nms,), (placement,) = found, placements
    point_maps, tables = _behind_keypoints(nms)
    maps = [*nms.inputs, *point_maps]
    op = _level_nms(nms, point_maps, pipeline)
    if op is None or len(results) != 1 + bool(point_maps) or len({m.dtype for m in maps}) > 1:
        return
    try:
        if not _agrees(op, nms, placement, maps, tables, results):
            return
    except ProbeFailed:
        return
    b = Builder.replacing(nms)
    count, _, scores, classes, rows = nms.outputs
    olds = count, results[0], scores, classes, rows, *results[1:]
    for old, new in zip(olds, op.add(b, placement, *maps), strict=True):
        b.replace(old, new)
    graph.tidy()


def _behind_keypoints(nms: Node) -> tuple[list[Value], list[Value]]:
    """The maps, in the order of the levels, and the tables of what the kept rows are taken from."""
    value = nms.outputs[-1]
    while len(value.consumers) == 1 and value.consumers[0].is_op("Unsqueeze", "Tile"):
        value = value.consumers[0].output
    gathered = [node.inputs[0] for node in value.consumers if node.is_op("GatherElements")]
    maps, tables = smooth_sources(gathered)
    levels = [trial_shape(level)[2:] for level in nms.inputs[: len(nms.inputs) // 2]]
    return [each for cells in levels for each in maps if trial_shape(each)[2:] == cells], tables


def _level_nms(
    nms: Node, point_maps: Sequence[Value], pipeline: FramePipeline
) -> ops.LevelNms | None:
    """Its maps are the sides, the logits and then the keypoints."""
    old, width = ops.PyramidNms.of(nms), pipeline.head.keypoint_width
    levels, widths = len(old.strides), {trial_shape(each)[1] for each in point_maps}
    if point_maps and (len(point_maps) != levels or len(widths) > 1):
        return None
    bins = trial_shape(nms.inputs[0])[1] // 4
    maps = [[levels + n, -1, *[n] * 4, 2 * levels + n if widths else -1] for n in range(levels)]
    return ops.LevelNms(
        **vars(old),
        anchor_sizes=tuple(np.repeat(old.strides, 2)),
        maps=tuple(np.ravel(maps)),
        channels=(0, 0, 0, bins, 2 * bins, 3 * bins, 0) * levels,
        classes=trial_shape(nms.inputs[-1])[1],
        bins=bins,
        cell_offset=0.5,
        keypoints=max(widths, default=0) // width,
        keypoint_width=width,
        keypoint_scale=_KEYPOINT_SCALE,
        clip=pipeline.selection.clip,
    )


def _agrees(
    op: ops.LevelNms,
    nms: Node,
    placement: Value,
    maps: Sequence[Value],
    tables: Sequence[Value],
    results: Sequence[Value],
) -> bool:
    """On random maps and rows, in a frame that cuts some of them off."""
    random, shapes = np.random.default_rng(0), [trial_shape(each) for each in maps]
    images, anchors = shapes[0][0], sum(h * w for _, _, h, w in shapes[: len(op.strides)])
    side = shapes[0][3] * op.strides[0]
    given: list[Array] = [
        np.full((images, 1), max(op.max_output - 1, 1), np.int32),
        random.uniform(0, side, (images, op.max_output, 4)).astype(np.float32),
        random.integers(0, anchors, (images, op.max_output), np.int32),
        np.array([3, 5, 0.5, 0.75, 1.5 * side, side / 2], np.float32),
    ]
    arrays = [random.standard_normal(shape, np.float32).astype(np.float16) for shape in shapes]
    b, values = scratch(*given, *arrays)
    count, boxes, rows, where, *levels = values
    expected = op.finish(b, where, count, boxes, rows, op.decode(b, levels)[2:])
    taken = [nms.outputs[0], nms.outputs[1], nms.outputs[-1], placement]
    by_nodes = map_probe([*taken, *maps], tables, results)([*given, *arrays])
    return all(map(is_close, Probe(values, expected).run(*given, *arrays), by_nodes))
