"""Takes a YOLO's decoding into its NMS, which then decodes only the boxes that pass.

Exporters spell the decoding in many ways, so it is run and not matched. It may hold only nodes that
are smooth everywhere, and such a function that agrees with ours on random maps is ours.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import astuple

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Array, Builder, Node, Value
from trtsurgeon.graph.evaluate import MOVES
from trtsurgeon.graph.matching import half_before_cast
from trtsurgeon.graph.probing import Probe, ProbeFailed, scratch
from trtsurgeon.lowering.job import Job
from trtsurgeon.lowering.precision.half import is_named
from trtsurgeon.lowering.precision.half_region import is_expected_value
from trtsurgeon.ops.levels import MOST_LEVELS

_SMOOTH = MOVES | {"Add", "Sub", "Mul", "Div", "Sigmoid", "Softmax", "ReduceSum", "Cast"}
_TRIAL_BATCH = 2  # of an open one: the least at which images could mix
_ROUNDING = 2e-6  # of FP32 over the few steps of a decoding, as a share of the largest value

Decode = Callable[[Sequence[Array]], list[Array]]


def decode_in_nms(job: Job) -> None:
    graph = job.model.graph
    for node in list(graph.nodes):
        if node.is_op(ops.DetectionNms.kind()) and (found := _match(node)):
            op, maps = found
            is_half = all(value.dtype == np.float16 for value in maps)
            if job.settings.fp16 and not is_half and not job.target.strongly_typed:
                continue  # it would be free to round the maps on their way to us
            b = Builder.replacing(node)
            if is_half:
                results = ops.HalfPyramidNms(*astuple(op)).add(b, *maps)
            else:
                results = op.add(b, *(b.cast(value, np.float32) for value in maps))
            for old, new in zip(list(node.outputs), results, strict=True):
                b.replace(old, new)
            graph.tidy()


def read_half_levels(job: Job) -> None:
    """An NMS of undecoded levels takes half maps as they are, unless --keep-fp32 holds one."""
    graph = job.model.graph
    for node in [node for node in graph.nodes if node.is_op(ops.LevelNms.kind())]:
        b, (placement, *maps) = Builder.replacing(node), node.inputs
        sources = [cast.inputs[0] if (cast := value.made_by("Cast")) else value for value in maps]
        if any(v.producer and is_named(v.producer, job.settings.keep_fp32) for v in sources):
            for value, source in zip(maps, sources, strict=True):
                node.rewire(value, b.cast(source, np.float32))
        elif all(halves := [v if v.dtype == np.float16 else half_before_cast(v) for v in maps]):
            nms = ops.HalfLevelNms(*astuple(ops.LevelNms.of(node)))
            results = nms.add(b, placement, *filter(None, halves))
            for old, new in zip(list(node.outputs), results, strict=True):
                b.replace(old, new)
        graph.tidy()


def _match(node: Node) -> tuple[ops.PyramidNms, list[Value]] | None:
    """The op that does the same, and its inputs."""
    nms = ops.DetectionNms.of(node)
    if nms.objectness or nms.sigmoid or nms.anchored or nms.clip or nms.pixel_offset:
        return None
    if any(value.dtype != np.float32 or value.rank != 3 for value in node.inputs):
        return None
    maps, tables = smooth_sources(node.inputs)
    shapes = [trial_shape(value) for value in maps]
    if len(maps) not in range(2, 2 * MOST_LEVELS + 1, 2) or not all(shapes):
        return None
    try:
        decode = _decoding(node, maps, tables)
        order, strides = _levels(shapes, decode)
        if sorted(order) != list(range(len(maps))):
            return None
        selection = nms.max_output, nms.score_threshold, nms.iou_threshold, nms.background_class
        op = ops.PyramidNms(strides, *selection, nms.class_agnostic, nms.best_class)
        random = np.random.default_rng(0)
        arrays = [2 * random.standard_normal(s, np.float32).astype(np.float16) for s in shapes]
        inputs = [arrays[place] for place in order]
        b, values = scratch(*inputs)
        by_plugin = Probe(values, op.decode(b, values)).run(*inputs)
        agrees = all(map(is_close, by_plugin, decode(arrays)))
    except ProbeFailed:
        return None
    return (op, [maps[place] for place in order]) if agrees else None


def smooth_sources(values: Sequence[Value]) -> tuple[list[Value], list[Value]]:
    """Where the smooth nodes before these start: at maps, and at tables such as the anchors."""
    maps, tables = list[Value](), list[Value]()
    seen, pending = set[Value](), list(values)
    while pending:
        value = pending.pop()
        if not value or value in seen or value.constant is not None or value.lengths is not None:
            continue
        seen.add(value)
        node = value.producer
        is_smooth = node and (node.kind in _SMOOTH or is_expected_value(node))
        if value.stored is not None:
            tables.append(value)
        elif node and is_smooth and value.is_float:
            pending.extend(node.inputs)
        else:
            maps.append(value)
    return maps, tables


def trial_shape(value: Value) -> tuple[int, ...]:
    """Empty unless it is a map of one size."""
    images, *sizes = value.shape or (0,)
    lengths = [length for length in sizes if isinstance(length, int) and length]
    if not value.is_float or value.rank != 4 or len(lengths) != 3 or not images:
        return ()
    return images if isinstance(images, int) else _TRIAL_BATCH, *lengths


def map_probe(inputs: Sequence[Value], tables: Sequence[Value], outputs: Sequence[Value]) -> Decode:
    """Runs the nodes between them, on arrays of the trial's batch."""
    probe = Probe([*inputs, *tables], outputs, open_lengths=True)
    batches = (value.shape[0] for value in inputs if value.shape)
    symbols = {batch: _TRIAL_BATCH for batch in batches if isinstance(batch, str)}
    model = next(value.producer for value in outputs if value.producer).graph.model
    contents = [np.asarray(model.content(table)) for table in tables]

    def run(arrays: Sequence[Array]) -> list[Array]:
        typed = (array.astype(value.dtype) for array, value in zip(arrays, inputs, strict=True))
        return probe.run(*typed, *contents, symbols=symbols)

    return run


def _decoding(node: Node, maps: list[Value], tables: list[Value]) -> Decode:
    """From the maps to the corners and scores that the NMS sees, as in `PyramidNms.decode`."""
    nms, run = ops.DetectionNms.of(node), map_probe(maps, tables, list(dict.fromkeys(node.inputs)))

    def decode(arrays: Sequence[Array]) -> list[Array]:
        found = run(arrays)
        boxes = found[0].swapaxes(1, 2) if nms.boxes_channels_first else found[0]
        scores = found[-1].swapaxes(1, 2) if nms.scores_channels_first else found[-1]
        first, second = boxes[..., :2], boxes[..., 2:4]
        if nms.center_size:
            first, second = first - second / 2, first + second / 2
        return [np.concatenate([first, second], -1), scores[..., nms.first_score :]]

    return decode


def _levels(shapes: list[tuple[int, ...]], decode: Decode) -> tuple[list[int], tuple[float, ...]]:
    """The maps' places in our order and the strides, from a run with each map's mark all over it.

    A score then names its map, and each box is centred on its cell.
    """
    marks = np.arange(1, len(shapes) + 1) / 8
    corners, scores = decode(list(map(np.full, shapes, marks)))
    marked_scores = 1 / (1 + np.exp(-marks))
    logits, strides, first = list[int](), list[float](), 0
    while first < min(scores.shape[1], corners.shape[1]) and len(logits) < len(shapes):
        logits.append(int(np.abs(marked_scores - scores[0, first, 0]).argmin()))
        # The first cell's centre is half a stride from the edge. The digits beyond are rounding.
        strides.append(float(f"{corners[0, first, 0] + corners[0, first, 2]:.4g}"))
        first += shapes[logits[-1]][2] * shapes[logits[-1]][3]
    others = [place for place in range(len(shapes)) if place not in logits]
    sides = [
        place for level in logits for place in others if shapes[place][2:] == shapes[level][2:]
    ]
    is_whole = len(sides) == len(logits) and len({shapes[place][1] for place in sides}) == 1
    return [*sides, *logits] if is_whole else [], tuple(strides)


def is_close(expected: Array, found: Array) -> bool:
    return expected.shape == found.shape and bool(
        (np.abs(expected - found) <= _ROUNDING * np.abs(expected).max()).all()
    )
