"""The one node from an undecoded head's maps to final results."""

from __future__ import annotations

from typing import get_args

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Builder, Value
from trtsurgeon.heads.level_maps import trace_maps
from trtsurgeon.pipeline import Pipeline
from trtsurgeon.pipeline.levels import Bounds, BoxCoding
from trtsurgeon.pipeline.results import BOXES, CLASSES, COUNT, KEYPOINTS, SCORES


def level_results(b: Builder, pipeline: Pipeline, placement: Value) -> dict[str, Value]:
    """It reads the maps behind the outputs, so that the moves between them are dropped."""
    levels, selection, size = pipeline.head.levels, pipeline.selection, pipeline.preparation
    assert levels is not None
    assert size is not None
    outputs = {value.name: value for value in b.graph.outputs}
    traced = trace_maps([outputs[name] for name in levels.outputs])
    assert traced is not None
    sources = {
        (run.output, start): (run, run.first + channel)
        for run in traced.runs
        for channel, start in enumerate(run.starts)
    }
    planes = [plane and sources[plane[:2]] for level in levels.levels for plane in level.planes]
    maps = list(dict.fromkeys(plane[0].map for plane in planes if plane))
    coding, background = levels.coding, pipeline.head.background
    nms = ops.LevelNms(
        strides=tuple(level.stride for level in levels.levels),
        anchor_sizes=tuple(side for level in levels.levels for side in level.anchor),
        maps=tuple(maps.index(plane[0].map) if plane else -1 for plane in planes),
        channels=tuple(plane[1] if plane else 0 for plane in planes),
        classes=levels.classes,
        max_output=selection.max_detections,
        score_threshold=selection.score_threshold,
        iou_threshold=selection.iou_threshold if selection.suppression else 1,
        background_class=-1 if background is None else background,
        class_agnostic=selection.class_agnostic,
        best_class=selection.best_class,
        box_coding=get_args(BoxCoding).index(coding.box),
        bins=coding.bins,
        cell_offset=coding.cell_offset,
        sigmoid=sources[levels.levels[0].scores[:2]][0].holds_logits,
        root=coding.root,
        peaks=coding.peaks,
        bounds=get_args(Bounds).index(coding.bounds),
        input_width=size.width,
        input_height=size.height,
        keypoints=levels.keypoints,
        keypoint_width=coding.keypoint_width,
        keypoint_scale=coding.keypoint_scale,
        keypoints_in_box=coding.keypoints_in_box,
        pixel_offset=selection.pixel_offset,
        clip=selection.clip,
    )
    floats = (b.cast(value, np.float32) for value in maps)
    count, boxes, scores, classes, _, *points = nms.add(b, placement, *floats)
    results = {COUNT: count, BOXES: boxes, SCORES: scores, CLASSES: classes}
    return results | dict(zip([KEYPOINTS], points, strict=False))
