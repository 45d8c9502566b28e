"""Detectors whose graphs end before the decoding, in each of the forms that exporters write."""

from typing import NamedTuple

import numpy as np
import onnx

from tests.support.families import HEIGHT, WIDTH, Layers
from trtsurgeon.heads.libraries import LIBRARIES

CELL = 3, 2  # the column and the row of a planted object, at the stride below
STRIDE = 16
SILENT, SURE = -9.0, float(np.log(9))  # the logits of the background, and of 0.9


class Map(NamedTuple):
    """For one anchor: the values of the background, and those of the planted object."""

    usual: list
    planted: list
    squashed: bool = False  # the graph applies a Sigmoid


def scores(classes=1, squashed=True):
    """The object has the last class."""
    return Map([SILENT] * classes, [SILENT] * (classes - 1) + [SURE], squashed)


def values(*planted, usual=1):
    return Map([usual] * len(planted), list(planted))


def bins(count, *distances):
    return Map([0] * 4 * count, list(np.eye(count)[list(distances)].ravel() * 40))


def joined(*maps):
    usual, planted = ([x for each in maps for x in each[side]] for side in (0, 1))
    return Map(usual, planted)


def undecoded(maps, form="maps", strides=(8, 16, 32), anchors=1, batch=1, unit=None, **metadata):
    """One object is planted on the last anchor of CELL. With the `unit` of the pixels, the maps
    follow the image in place of that.

    Outputs are "maps" [B, C, H, W], "channels last", "anchors" [B, A, H, W, C], "rows" [B, N, C],
    "no batch" [N, C], or "one" [B, N, C] of all levels and maps.
    """
    layers, body, outputs = Layers(unit or 1), "", []
    for number, (usual, planted, squashed) in enumerate(maps):
        for stride in strides:
            name, width = f"m{number}_{stride}", len(usual)
            sides = HEIGHT // stride, WIDTH // stride
            is_score = SILENT in usual
            bias = np.tile(np.where(np.equal(usual, SILENT), -2, usual) if unit else usual, anchors)
            gain = (1 if is_score else 0.2) if unit else 0
            body += layers.conv(f"{name}_conv", len(bias), gain, bias, stride)
            plant = np.zeros((len(bias), *sides))
            if not unit and stride == (STRIDE if STRIDE in strides else strides[0]):
                plant[-width:, CELL[1], CELL[0]] = np.subtract(planted, usual)
            layers.constants |= {f"{name}_plant": plant}
            body += f"{name}_sum = Add({name}_conv, {name}_plant) " * (not unit)
            source = f"{name}_{'conv' if unit else 'sum'}"
            body += f"{name}_map = {'Sigmoid' if squashed else 'Identity'}({source}) "
            shape, order = {
                "maps": ([0, -1, *sides], None),
                "channels last": ([0, *sides, -1], [0, 2, 3, 1]),
                "anchors": ([0, anchors, width, *sides], None),
                "no batch": ([-1, width], [2, 3, 0, 1]),
            }.get(form, ([0, -1, width], [0, 2, 3, 1]))
            layers.constants[f"{name}_shape"] = shape
            last = [0, 1, 3, 4, 2] if form == "anchors" else list(range(len(shape)))
            body += f"""{name}_moved = Transpose<perm={order or [0, 1, 2, 3]}>({name}_map)
                {name}_shaped = Reshape({name}_moved, {name}_shape)
                {name} = Transpose<perm={last}>({name}_shaped) """
            outputs.append(name)
    if form == "one":
        for stride in strides:
            own = (name for name in outputs if name.endswith(f"_{stride}"))
            body += f"all{stride} = Concat<axis=2>({','.join(own)}) "
        body += f"output = Concat<axis=1>({','.join(f'all{stride}' for stride in strides)})"
        outputs = ["output"]
    layers.constants = {key: value for key, value in layers.constants.items() if key in body}
    model = layers.model(body, dict.fromkeys(outputs, "1"), batch, **metadata)
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    return onnx.shape_inference.infer_shapes(model)


FACE = values(*np.arange(10) / 8)
SCRFD = [scores(), values(1, 0.5, 2, 1.5), FACE]
NANODET = [scores(3), bins(8, 1, 1, 2, 1)]
YUNET = [scores(), Map([SILENT], [np.log(2 / 3)], True), values(0.25, 0.5, np.log(2), 0), FACE]
CENTERFACE = [scores(), values(np.log(2), np.log(4)), values(0.25, -0.25, usual=0), FACE]
CENTERNET = [scores(3, False), values(4, 2, usual=5), values(0.25, 0.75, usual=0.5)]
YOLOV5 = [joined(values(SURE, 0, 0, -SURE, usual=0), scores(), scores(2))]
YOLOV8 = [bins(16, 1, 1, 2, 1), scores(3, False)]
# Models whose maps follow the image, by their library.
RESPONSIVE = {
    "scrfd": lambda **more: undecoded(SCRFD, "rows", anchors=2, unit=2, **more),
    "nanodet": lambda **more: undecoded(NANODET, "one", unit=4, **more),
    "yunet": lambda **more: undecoded(YUNET, "rows", unit=100, **more),
    "centerface": lambda **more: undecoded(CENTERFACE, strides=[4], unit=255, **more),
    "centernet": lambda **more: undecoded(CENTERNET, strides=[4], unit=4, **more),
    "yolov5": lambda **more: undecoded(YOLOV5, "anchors", anchors=3, unit=0.5, **more),
}


def flags_for(library):
    """With the anchors of its published weights, if it needs any."""
    anchors = (layout.published_anchors for layout in LIBRARIES[library].layouts)
    return {"library": library, "anchors": next(anchors, None) or None}
