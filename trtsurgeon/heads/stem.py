"""What a graph does to its image before the first layer: scaling, normalising, swapping colours."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from trtsurgeon.graph import Array, Graph, Node, Value
from trtsurgeon.graph.probing import ProbeFailed
from trtsurgeon.graph.walking import nodes_behind
from trtsurgeon.heads.pieces import piece
from trtsurgeon.pipeline import Preparation
from trtsurgeon.pipeline.preparation import scale

_LAYERS = ("Conv", "ConvInteger", "QLinearConv", "MatMul", "Gemm")
_KEEPING = ("Identity", "Cast", "Transpose", "Constant")
_COLOURS = np.array([[0, 0, 0], [255, 128, 32], [255, 255, 255]], np.uint8)
_DOTS = ((0.3, 0.3), (0.65, 0.3), (0.3, 0.65))  # x and y, inside any usual crop
_DOT = 8  # its side in pixels


@dataclass(frozen=True, eq=False)
class View:
    """The part of the input that the first layer sees, after any padding, crop or resize."""

    sides: tuple[int, int]  # width and height, as the layer gets it
    affine: Array  # [3, 2]

    def in_input(self, shares: Array) -> Array:
        """The input's pixels, for [..., 2] of x and y from 0 to 1 across the view."""
        return np.asarray(shares @ self.affine[:2] + self.affine[2])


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
        size = preparation.height, preparation.width, 3
        images = self._run([np.broadcast_to(colour, size) for colour in _COLOURS], preparation)
        if images is None:
            return None
        return np.array([each[len(each) // 2, each.shape[1] // 2] for each in images], np.float32)

    def view(self, preparation: Preparation) -> View | None:
        """Found from where three dots land. None where these nodes do not run by themselves."""
        sides = preparation.width, preparation.height
        if not self.nodes:
            return View(sides, np.array([[sides[0], 0], [0, sides[1]], [0, 0]]))
        corners = (np.array(_DOTS) * sides).astype(int) // 2 * 2
        pictures = np.zeros((len(corners) + 1, *sides[::-1], 3), np.uint8)
        for picture, (x, y) in zip(pictures[1:], corners, strict=True):
            picture[y : y + _DOT, x : x + _DOT] = 255
        if (images := self._run(list(pictures), preparation)) is None:
            return None
        (rows, columns, _), landed = images[0].shape, []
        for image in images[1:]:
            change = np.abs(image.astype(np.float32) - images[0]).sum(2)
            y, x = np.nonzero(change > change.max() / 2)
            if not len(x):
                return None
            landed.append([(x.mean() + 0.5) / columns, (y.mean() + 0.5) / rows, 1])
        return View((columns, rows), np.linalg.lstsq(landed, corners + _DOT / 2, rcond=None)[0])

    def _run(self, pictures: Sequence[Array], preparation: Preparation) -> list[Array] | None:
        """Each as [height, width, channels], before and after."""
        try:
            run = piece(self.nodes[0].graph, [self.image], [self.end])
            fed = (batch_of(self.image, scale(picture, preparation)) for picture in pictures)
            return [np.moveaxis(run(each)[0][0], _colour_axis(self.end) - 1, -1) for each in fed]
        except ProbeFailed:
            return None


def batch_of(image: Value, prepared: Array) -> Array:
    """The least that this input takes, filled with one picture."""
    if image.rank != 4:
        return prepared
    batch = (image.shape or ())[0]
    return np.stack([prepared] * (batch if isinstance(batch, int) else 1))


def normalised_output(layer: Node) -> Value:
    """After the BatchNormalization that an export has not folded into the layer."""
    readers = (node for node in layer.output.consumers if node.is_op("BatchNormalization"))
    return next(readers, layer).output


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
