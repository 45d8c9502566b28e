"""Adding preprocessing and postprocessing nodes around a network."""

from __future__ import annotations

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Builder, Model, Value
from trtsurgeon.graph.convert import value_info
from trtsurgeon.graph.evaluate import MOVES
from trtsurgeon.graph.inference import analyse, freeze_defaults
from trtsurgeon.graph.walking import end_at
from trtsurgeon.heads.decoding import Decoder
from trtsurgeon.heads.level_nodes import level_results
from trtsurgeon.pipeline import FRAMES, FramePipeline, Pipeline
from trtsurgeon.pipeline.steps import END_TO_END_KEY
from trtsurgeon.rules.base import Replaced

_FITS = {
    "letterbox": ops.Letterbox.CENTRED,
    "top-left": ops.Letterbox.TOP_LEFT,
    "stretch": ops.Letterbox.STRETCH,
}
_HOLDING = (*MOVES, "Cast", "Constant", "ConstantOfShape", "Loop", "Pad", ops.PrototypeMasks.kind())


def add_pipeline(model: Model, pipeline: Pipeline) -> list[Replaced]:
    graph, steps, inputs, placement = model.graph, [], {}, None
    if isinstance(pipeline, FramePipeline):
        if pipeline.is_cut:
            end_at(graph, pipeline.head.outputs)
        inputs[FRAMES], placement = _take_frames(model, pipeline)
        steps.append(Replaced("frames", ops.Letterbox.op_type, (pipeline.preparation.input,)))
    b = Builder(graph, "results")
    if pipeline.head.levels and placement:
        results, nms = level_results(b, pipeline, placement), ops.LevelNms.op_type
    else:
        decoder = Decoder(b, pipeline, placement)
        results, nms = decoder.results(), decoder.selector.op_type
    graph.outputs.clear()
    graph.outputs.extend(results.values())
    graph.tidy()
    _name(model, inputs | results)
    analyse(graph)
    pipeline.write(model.metadata)
    steps.append(Replaced("nms", nms, tuple(pipeline.head.outputs)))
    if pipeline.head.prototypes:
        steps.append(Replaced("masks", ops.PrototypeMasks.op_type, (pipeline.head.prototypes,)))
    return steps


def computes_in_half(model: Model) -> bool:
    """An end-to-end model's masks are stored in half at any precision."""
    holding = _HOLDING if END_TO_END_KEY in model.metadata else ()
    nodes = (node for node in model.graph.walk() if not node.is_op(*holding))
    return any(value.dtype == np.float16 for node in nodes for value in node.outputs)


def _take_frames(model: Model, pipeline: FramePipeline) -> tuple[Value, Value]:
    """The new input, and where its frames lie in the network's."""
    graph, preparation = model.graph, pipeline.preparation
    freeze_defaults(graph)
    inputs = {value.name: value for value in graph.inputs}
    batch = (inputs[preparation.input].shape or ())[0]
    rows = (value.shape for value in graph.outputs if value.name in pipeline.head.outputs)
    if not pipeline.head.levels and any(shape and shape[0] == 1 for shape in rows):
        batch = 1  # an export may declare any batch, and keep the traced one in its Reshapes
    frames = Value(model.new_name(FRAMES))
    frames.dtype = np.dtype(np.uint8)
    frames.shape = (batch if isinstance(batch, int) else "batch", "frame_height", "frame_width", 3)
    frames.declared = value_info(frames)
    graph.inputs = [frames]

    b, (mean, std) = Builder(graph, "frames"), preparation.in_bytes
    letterbox = ops.Letterbox(
        preparation.height,
        preparation.width,
        _FITS[preparation.resize],
        preparation.fill,
        reverse_channels=preparation.bgr != pipeline.bgr_frames,
        mean=tuple(mean),
        std=tuple(std),
    )
    image, placement = letterbox.add(b, b.cast(frames, np.float32))  # no plugin may take uint8
    image = b.transpose(image, 0, 2, 3, 1) if preparation.channels_last else image
    fed = {preparation.input: b.cast(image, np.dtype(preparation.dtype))}
    for fixed in pipeline.fixed_inputs:
        count = 1 if fixed.is_shared else batch
        shape = b.shape(count if isinstance(count, int) else b.length(frames, 0), *fixed.shape)
        fed[fixed.name] = b.op("Expand", np.array(fixed.values, fixed.dtype), shape)
    for name, value in fed.items():
        for reader in inputs[name].consumers:
            reader.rewire(inputs[name], value)
    analyse(graph)
    return frames, placement


def _name(model: Model, interface: dict[str, Value]) -> None:
    """Tensors of the network that have these names give them up."""
    made = (value for node in model.graph.walk() for value in node.outputs)
    for value in [value for value in made if value.name in interface]:
        value.name = model.new_name(value.name)
    for name, value in interface.items():
        value.name, value.named_by_us = name, False
        if value.declared is not None:
            value.declared.name = name
