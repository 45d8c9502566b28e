"""One-layer detectors with the heads and the metadata of each family, and frames for them."""

import numpy as np
from onnx import helper

from tests.support.graphs import f32, parse

HEIGHT, WIDTH, STRIDE = 64, 96, 8
ANCHORS = HEIGHT * WIDTH // STRIDE**2
NAMES = ["cat", "<b>dog</b>", "bird"]
TASKS = ("detect", "segment", "pose", "obb")
FRAME_SIZES = [(64, 96), (120, 90), (45, 201), (333, 500)]
CELLS = f32(np.indices((HEIGHT // STRIDE, WIDTH // STRIDE))[::-1].reshape(2, -1) + 0.5) * STRIDE


def frame(height, width, seed=0):
    """Patches of colour, with some noise."""
    random = np.random.default_rng([seed, height, width])
    patches = random.integers(0, 230, (9, 13, 3), np.uint8)
    rows, columns = np.arange(height) * 9 // height, np.arange(width) * 13 // width
    return patches[rows][:, columns] + random.integers(0, 26, (height, width, 3), np.uint8)


class Layers:
    """Weights sum to zero, so that the grey around a frame gives only the bias."""

    def __init__(self, unit=1):
        self.constants, self._random, self._unit = {}, np.random.default_rng(0), unit

    def conv(self, name, channels, gain=1, bias=0, stride=STRIDE):
        weights = self._random.normal(size=(channels, 3, 2, 2))
        weights -= weights.mean((1, 2, 3), keepdims=True)
        weights = np.kron(weights, np.ones((stride // 2,) * 2)) * 4 * gain / stride**2 / self._unit
        self.constants |= {f"{name}_w": weights, f"{name}_b": np.full(channels, bias, float)}
        return f" {name} = Conv<strides=[{stride},{stride}]>(images, {name}_w, {name}_b) "

    def columns(self, name, channels, gain=1, bias=0, stride=STRIDE):
        """[B, channels, anchors]"""
        self.constants["flat"] = [0, 0, -1]
        return (
            self.conv(f"{name}_map", channels, gain, bias, stride)
            + f"{name} = Reshape({name}_map, flat) "
        )

    def boxes(self, scale=1.0, side=26):
        """`centres` and `sizes`, which reach over the borders."""
        self.constants |= {"cells": CELLS * scale, "reach": f32(4 * np.ones((2, 1)) * scale)}
        self.constants |= {"usual": f32(side * np.ones((2, 1)) * scale), "two": 2.0}
        return f"""{self.columns("shift", 2)} moved = Mul(shift, reach) centres = Add(moved, cells)
            {self.columns("log", 2, 0.2)} grown = Exp(log) sizes = Mul(grown, usual)
            half = Div(sizes, two) low = Sub(centres, half) high = Add(centres, half)"""

    def scores(self, name="scores", channels=3, bias=-2.5):
        return (
            self.columns(f"{name}_logits", channels, 2, bias) + f"{name} = Sigmoid({name}_logits)"
        )

    def model(self, body, outputs, batch=1, size=(HEIGHT, WIDTH), /, **metadata):
        signature = ", ".join(f"float[{batch},{shape}] {name}" for name, shape in outputs.items())
        text = f"(float[{batch},3,{size[0]},{size[1]}] images) => ({signature}) {{ {body} }}"
        model = parse(text, **self.constants)
        del model.opset_import[1:]
        helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
        return model


def _extras(layers, task):
    """The nodes that make `extras`, its width, and other outputs."""
    if task == "segment":
        # The first prototype is an offset, and empties the masks that weigh it most.
        maps = layers.conv("prototypes", 8, bias=np.eye(8)[0] * -2, stride=4)
        weights = layers.columns("extras", 8, gain=0.5, bias=np.eye(8)[0] * 0.2)
        return maps + weights, 8, {"prototypes": f"8,{HEIGHT // 4},{WIDTH // 4}"}
    if task == "pose":
        layers.constants |= {"points": [0, 2, -1, ANCHORS], "all": [0, 6, ANCHORS]}
        body = f"""{layers.columns("steps", 4, 20)} apart = Reshape(steps, points)
            at = Add(apart, cells) {layers.scores("seen", 2, 0)} shown = Reshape(seen, points)
            joined = Concat<axis=2>(at, shown) extras = Reshape(joined, all)"""
        return body, 6, {}
    if task == "obb":
        return layers.columns("extras", 1, gain=0.4, bias=0.5), 1, {}
    return "", 0, {}


def ultralytics(task="detect", final=False, batch=1, size=(HEIGHT, WIDTH), names=NAMES):
    """Raw, or with the final rows of an NMS-free head."""
    layers = Layers()
    nodes, extra, outputs = _extras(layers, task)
    boxes = layers.boxes(side=44 if task == "obb" else 26)
    body = f"{boxes} {layers.scores(channels=len(names))} {nodes}"
    box = "low, high" if final and task != "obb" else "centres, sizes"
    extras = ", extras" if extra else ""
    if final:
        layers.constants |= {"k": [30], "wide": [1, 1, 6 + extra], "last": [2]}
        body += f"""
            best = ReduceMax<axes=[1]>(scores) which = ArgMax<axis=1>(scores)
            class = Cast<to=1>(which) every = Concat<axis=1>({box}, best, class{extras})
            rows = Transpose<perm=[0,2,1]>(every) ranks = Flatten(best) top, order = TopK(ranks, k)
            column = Unsqueeze(order, last) places = Tile(column, wide)
            output0 = GatherElements<axis=1>(rows, places)"""
    else:
        body += f" output0 = Concat<axis=1>({box}, scores{extras})"
    shape = f"30,{6 + extra}" if final else f"{4 + len(names) + extra},{ANCHORS}"
    return layers.model(
        body,
        {"output0": shape, **outputs},
        batch,
        size,
        **{"task": task, "names": dict(enumerate(names)), "imgsz": [HEIGHT, WIDTH], "stride": 32},
        **{"batch": 1, "end2end": final, **({"kpt_shape": [2, 3]} if task == "pose" else {})},
    )


def yolov5(has_metadata=True):
    layers = Layers()
    body = f"""{layers.boxes()} {layers.scores("found", 1, -1)} {layers.scores(bias=0)}
        all = Concat<axis=1>(centres, sizes, found, scores) y = Transpose<perm=[0,2,1]>(all)"""
    metadata = {"stride": 32, "names": dict(enumerate(NAMES))} if has_metadata else {}
    return layers.model(body, {"y": f"{ANCHORS},8"}, **metadata)


def yolox():
    layers, body = Layers(unit=255), ""
    layers.constants["flat"] = [0, 0, -1]
    for n in (8, 16):
        body += f"""{layers.conv(f"b{n}", 4, 0.3, [0.5, 0.5, 1, 1], n)}
            {layers.conv(f"o{n}", 1, 2, -1, n)} {layers.conv(f"c{n}", 3, 2, 0, n)}
            po{n} = Sigmoid(o{n}) pc{n} = Sigmoid(c{n}) map{n} = Concat<axis=1>(b{n}, po{n}, pc{n})
            level{n} = Reshape(map{n}, flat)"""
    body += " all = Concat<axis=2>(level8, level16) y = Transpose<perm=[0,2,1]>(all)"
    return layers.model(body, {"y": f"{ANCHORS * 5 // 4},8"})


def ssd():
    layers = Layers()
    body = f"""{layers.boxes(1 / f32([[WIDTH], [HEIGHT]]))} corners = Concat<axis=1>(low, high)
        boxes = Transpose<perm=[0,2,1]>(corners) {layers.columns("logits", 3, 2, [1, 0, 0])}
        rows = Transpose<perm=[0,2,1]>(logits) scores = Softmax(rows)"""
    return layers.model(body, {"scores": f"{ANCHORS},3", "boxes": f"{ANCHORS},4"})


def detr(refines=False):
    """A decoder that `refines` reference points has no column for the background."""
    layers, random = Layers(), np.random.default_rng(1)
    layers.constants |= {"wb": random.normal(0, 0.1, (8, 4)), "wc": random.normal(0, 0.4, (8, 5))}
    layers.constants |= {"bc": f32([-1] * 5 if refines else [-3] * 4 + [0])}
    layers.constants |= {"bb": random.normal(-1, 1, (ANCHORS, 4) if refines else 4)}
    body = f"""{layers.columns("keys", 8, 0.5)} tokens = Transpose<perm=[0,2,1]>(keys)
        near = MatMul(tokens, keys) weights = Softmax(near) mixed = MatMul(weights, tokens)
        queries = Add(mixed, tokens) c = MatMul(queries, wc) logits = Add(c, bc)
        b = MatMul(queries, wb) {"step = Add(b, none)" if refines else ""}
        sides = Add({"step" if refines else "b"}, bb) boxes = Sigmoid(sides)"""
    layers.constants |= {"none": np.zeros(4)} if refines else {}
    return layers.model(body, {"logits": f"{ANCHORS},5", "boxes": f"{ANCHORS},4"})


PLAIN_PIXELS = {"resize": "stretch", "pixel_max": 1}
# Each model, and the flags that it needs.
FAMILIES = {
    **{task: (lambda task=task: ultralytics(task), {}) for task in TASKS},
    **{f"{task}_final": (lambda task=task: ultralytics(task, final=True), {}) for task in TASKS},
    "yolov5": (yolov5, {}),
    "yolox": (yolox, {}),
    "ssd": (ssd, PLAIN_PIXELS),
    "detr": (detr, {}),
    "refining_detr": (lambda: detr(refines=True), PLAIN_PIXELS),
}
