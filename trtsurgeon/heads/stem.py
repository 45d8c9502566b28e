"""What a graph does to its image before the first layer: scaling, normalising, swapping colours."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from trtsurgeon.graph import Array, Graph, Node, Value
from trtsurgeon.graph.probing import Probe, ProbeFailed
from trtsurgeon.graph.walking import nodes_behind
from trtsurgeon.pipeline import Preparation
from trtsurgeon.pipeline.preparation import scale

_LAYERS = ("Conv", "ConvInteger", "QLinearConv", "MatMul", "Gemm")
_KEEPING = ("Identity", "Cast", "Transpose", "Constant")
_COLOURS = np.array([[0, 0, 0], [255, 128, 32], [255, 255, 255]], np.uint8)


@dataclass(frozen=True)
class Stem:
    image: Value
    layer: Node | None  # the first that reads the image
    end: Value  # the last tensor before it that is still an image of three channels
    nodes: tuple[Node, ...]  # from the image to `end`

    @classmethod
    def of(cls, graph: Graph, image: Value) -> Stem:
        derived, end = {image}, image
        for node in graph.nodes:
            if node.is_op("Shape", "Size") or derived.isdisjoint(node.reads()):
                continue
            if node.is_op(*_LAYERS) and not _mixes_colours(node):
                behind = nodes_behind(graph, [node.inputs[0]], [image])
                for step in (n for n in behind if not derived.isdisjoint(n.outputs)):
                    if step.is_op("QuantizeLinear", "DynamicQuantizeLinear"):
                        break
                    end = step.output if _colour_axis(step.output) else end
                return cls(image, node, end, tuple(nodes_behind(graph, [end], [image])))
            derived.update(node.outputs)
        return cls(image, None, image, ())

    @property
    def is_idle(self) -> bool:
        return all(node.is_op(*_KEEPING) for node in self.nodes)

    @property
    def resizes(self) -> bool:
        return any(node.is_op("Resize", "Upsample") for node in self.nodes)

    def seen(self, preparation: Preparation) -> Array | None:
        """What the first layer gets for frames of one colour each, as in `plain_colours`.

        None where these nodes do not run by themselves.
        """
        if self.is_idle:
            return plain_colours(preparation)
        batch = (self.image.shape or ())[0] if self.image.rank == 4 else None
        images = [batch if isinstance(batch, int) else 1] if self.image.rank == 4 else []
        symbols = {batch: 1} if isinstance(batch, str) else {}
        found = []
        try:
            probe = Probe([self.image], [self.end], open_lengths=True)
            for colour in _COLOURS:
                pixel = scale(colour[None, None], preparation)
                sides = preparation.height, preparation.width
                shape = (*sides, 3) if preparation.channels_last else (3, *sides)
                fed = np.ascontiguousarray(np.broadcast_to(pixel, (*images, *shape)))
                (array,) = probe.run(fed, symbols=symbols)
                planes = np.moveaxis(array[0], _colour_axis(self.end) - 1, -1)
                found.append(planes[len(planes) // 2, planes.shape[1] // 2])
        except ProbeFailed:
            return None
        return np.array(found, np.float32)


def plain_colours(preparation: Preparation) -> Array:
    """Black, an orange and white as it prepares them: [colours, channels]."""
    as_rows = replace(preparation, channels_last=True, dtype="float32")
    return scale(_COLOURS[None], as_rows).reshape(_COLOURS.shape)


def _mixes_colours(layer: Node) -> bool:
    """A layer with 3x3 weights in all is how some exporters spell a scale or a swap."""
    return layer.inputs[1].size in (3, 9) and bool(_colour_axis(layer.output))


def _colour_axis(value: Value) -> int:
    """0 unless it is a batch of colour images."""
    shape = value.shape or ()
    return next((axis for axis in (1, 3) if len(shape) == 4 and shape[axis] == 3), 0)
