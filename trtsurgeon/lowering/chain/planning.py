"""The pass that replaces each region of convolutions with one SurgeonChain node."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Builder, Graph, Node, Value
from trtsurgeon.graph.convert import element_type
from trtsurgeon.graph.evaluate import RESHAPES
from trtsurgeon.graph.inference import analyse
from trtsurgeon.graph.matching import half_before_cast
from trtsurgeon.graph.quantization import has_int8
from trtsurgeon.lowering.chain.fusing import fuse
from trtsurgeon.lowering.chain.layers import Map
from trtsurgeon.lowering.chain.layout import lay_out
from trtsurgeon.lowering.chain.reading import read_layers
from trtsurgeon.lowering.chain.regions import Region, find_regions
from trtsurgeon.lowering.chain.writing import Writer
from trtsurgeon.lowering.job import Job
from trtsurgeon.ops.chain.steps import Form

_LETTERBOXES = (ops.Letterbox.kind(), ops.LetterboxToHalf.kind())


def chain_regions(job: Job) -> None:
    if job.settings.plan != "chain" or not job.settings.fp16:
        return
    graph = job.model.graph
    for node in graph.nodes:
        if node.is_op("Shape"):  # so that no map is widened just to be measured
            node.inputs[0] = half_before_cast(node.inputs[0]) or node.inputs[0]
    analyse(graph)
    replacements: list[tuple[Value, Value]] = []
    for region in find_regions(graph, read_layers(job)):
        job.chained += [layer.node for layer in region.layers if layer.is_convolution]
        job.chain_ends += [
            m.value.producer.label for m in region.outputs if m.value and m.value.producer
        ]
        replacements += _add_chain(job, region)
    for old, new in replacements:
        Builder(graph).replace(old, new)
    analyse(graph)


def _add_chain(job: Job, region: Region) -> Iterator[tuple[Value, Value]]:
    """Yields each tensor that the chain computes, with the chain's own."""
    graph = job.model.graph
    b = Builder(graph, f"{region.layers[0].node.label} to {region.layers[-1].node.label}")
    fuse(region)
    layout = lay_out(region)
    writer = Writer(layout)
    given = {each: each.value for each in region.inputs if each.value}
    letterbox, frames = _letterbox_of(region, graph) or (None, None)
    if letterbox and frames:
        _declare_int8(frames)
        job.byte_inputs.append(frames.name)
        writer.draft.name = letterbox.label
        writer.draft.load_frames(writer.views[region.inputs[0]], ops.Letterbox.of(letterbox))
        inputs = [frames]
    else:
        for each, value in given.items():
            writer.draft.name = f"load of {value.name}"
            writer.draft.load(writer.views[each], each.count)
        inputs = [b.unsqueeze(v, 2, 3) if v.rank == 2 else v for v in given.values()]
    for launch in layout.launches:
        writer.write(launch)
    forms = {each: _form(readers) for each, readers in region.outputs.items()}
    for each, form in forms.items():
        writer.draft.name = f"store of {each.value.name}" if each.value else "store"
        writer.draft.store(writer.views[each], each.count, form)

    outputs = writer.draft.add_to(b, inputs)
    if letterbox:
        yield letterbox.outputs[1], outputs.pop(0)
    for (each, form), output in zip(forms.items(), outputs, strict=True):
        yield from _hand_over(
            b, each, output, region.outputs[each] if form == Form.PLANAR_FLOAT else []
        )


def _hand_over(
    b: Builder, each: Map, output: Value, readers: list[Node | None]
) -> Iterator[tuple[Value, Value]]:
    if each.value is None:
        each.value = output
        return
    output = b.squeeze(output, 2, 3) if each.value.rank == 2 else output
    yield from ((node.output, output) for node in readers if node and node.is_op("Cast"))
    yield each.value, output


def _letterbox_of(region: Region, graph: Graph) -> tuple[Node, Value] | None:
    """One that serves this region alone, and its uint8 frames, which nothing else may read."""
    image = region.inputs[0].value
    node = image.made_by(*_LETTERBOXES) if image else None
    cast = node.inputs[0].made_by("Cast") if node else None
    if node is None or cast is None or region.inputs[1:] or region.shares_inputs:
        return None
    frames = cast.inputs[0]
    readers = [reader for reader in frames.consumers if not reader.is_op("Shape")]
    is_sole = readers == [cast] and cast.output.consumers == [node]
    # Among Q/DQ nodes, TensorRT 8 would take an int8 input for a quantized one.
    is_fit = frames in graph.inputs and frames.dtype == np.uint8 and not has_int8(graph)
    return (node, frames) if is_sole and is_fit else None


def _declare_int8(frames: Value) -> None:
    """TensorRT gives no plugin uint8, and would cast the whole frame. It does pass int8 on."""
    frames.dtype = np.dtype(np.int8)
    if frames.declared is not None:
        frames.declared.type.tensor_type.elem_type = element_type(np.int8)


def _form(readers: list[Node | None]) -> Form:
    """The one that spares TensorRT a reformat or a cast."""
    nodes = [node for node in readers if node and not node.is_op("Shape")]
    if not nodes or None in readers:
        return Form.CHANNELS_LAST
    if all(node.is_op("Cast") and node.output.dtype == np.float32 for node in nodes):
        return Form.PLANAR_FLOAT
    is_planar = all(node is node.graph.sink or node.is_op(*RESHAPES, "Transpose") for node in nodes)
    return Form.PLANAR_HALF if is_planar else Form.CHANNELS_LAST
