"""The pass that replaces each region of half layers with one SurgeonChain node."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from trtsurgeon import ops
from trtsurgeon.graph import Builder, Graph, Node, Value
from trtsurgeon.graph.convert import element_type
from trtsurgeon.graph.inference import analyse
from trtsurgeon.graph.matching import half_before_cast
from trtsurgeon.graph.quantization import has_int8
from trtsurgeon.lowering.chain.borders import Borders
from trtsurgeon.lowering.chain.facts import Facts
from trtsurgeon.lowering.chain.fusing import fuse
from trtsurgeon.lowering.chain.layout import lay_out
from trtsurgeon.lowering.chain.reading import read_layers
from trtsurgeon.lowering.chain.regions import Region, find_regions
from trtsurgeon.lowering.chain.writing import Writer
from trtsurgeon.lowering.job import Job

_LETTERBOXES = (ops.Letterbox.kind(), ops.LetterboxToHalf.kind())


def chain_regions(job: Job) -> None:
    if not job.makes_chains:
        return
    graph = job.model.graph
    for node in list(graph.nodes):
        if node.is_op("Shape"):
            _measure_cheaply(node)
    graph.tidy()
    analyse(graph)
    replacements: list[tuple[Value, Value]] = []
    facts, tokens = Facts(job), dict[Value, Value]()
    for region in find_regions(graph, read_layers(graph, facts)):
        job.chained += [layer.node for layer in region.layers if layer.is_conv_or_dense]
        job.chain_ends += [
            m.value.producer.label for m in region.outputs if m.value and m.value.producer
        ]
        replacements += _add_chain(job, region, facts, tokens)
    for old, new in replacements:
        Builder(graph).replace(old, new)
    analyse(graph)


def _measure_cheaply(node: Node) -> None:
    """So that no map is widened, and no tokens leave a chain, just to be measured."""
    value = node.inputs[0] = half_before_cast(node.inputs[0]) or node.inputs[0]
    if value.dtype != np.float16 or value.shape is None or value.rank != 3 or node.attrs:
        return
    given = {
        length: (each, axis)
        for each in node.graph.fed_inputs
        for axis, length in enumerate(each.shape or ())
    }
    if all(isinstance(length, int) or length in given for length in value.shape):
        b = Builder.replacing(node)
        lengths = (n if isinstance(n, int) else b.length(*given[n]) for n in value.shape)
        b.replace(node.output, b.shape(*lengths))


def _add_chain(
    job: Job, region: Region, facts: Facts, tokens: dict[Value, Value]
) -> Iterator[tuple[Value, Value]]:
    """Yields each tensor that the chain computes, with the chain's own."""
    graph = job.model.graph
    b = Builder(graph, f"{region.layers[0].node.label} to {region.layers[-1].node.label}")
    fuse(region)
    layout = lay_out(region)
    writer = Writer(layout)
    borders = Borders(b, writer.draft, facts, tokens)
    letterbox, frames = _letterbox_of(region, graph) or (None, None)
    if letterbox and frames:
        _declare_int8(frames)
        job.byte_inputs.append(frames.name)
        writer.draft.name = letterbox.label
        writer.draft.load_frames(writer.views[region.inputs[0]], ops.Letterbox.of(letterbox))
        inputs = [frames]
    else:
        inputs = [borders.load(each, writer.views[each]) for each in region.inputs]
    for launch in layout.launches:
        writer.write(launch)
    exits = [borders.store(m, writer.views[m], readers) for m, readers in region.outputs.items()]

    outputs = writer.draft.add_to(b, inputs)
    if letterbox:
        yield letterbox.outputs[1], outputs.pop(0)
    for hand_over, output in zip(exits, outputs, strict=True):
        yield from hand_over(output)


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
