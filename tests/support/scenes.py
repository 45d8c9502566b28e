"""Heads of every kind with no network before them, and scenes for them to find.

A scene is what such a head takes: boxes, class logits and extras for each anchor of two images.
So a fault can be put in the scene, and comes out in whatever form the head has.
"""

from dataclasses import dataclass

import numpy as np
from onnx import helper

from tests.support.graphs import f32, parse

ANCHORS, OBJECTS, CLASSES, KEPT = 48, 20, 3, 30
THRESHOLD, IOU = 0.25, 0.5
WIDTHS = {None: 0, "coefficients": 32, "keypoints": 51, "angle": 1, "masks": 144}


@dataclass(frozen=True)
class Kind:
    form: str
    extra: str | None = None
    declared: bool = False  # in ultralytics' metadata


KINDS = {
    "rows": Kind("rows"),
    "rows of 38": Kind("rows", "coefficients"),
    "rows of 57": Kind("rows", "keypoints"),
    "separate": Kind("separate"),
    "separate with masks": Kind("separate", "masks"),
    "padded and counted": Kind("padded"),
    "padded keypoints": Kind("padded", "keypoints", declared=True),
    "top rows": Kind("top"),
    "top rotated": Kind("top", "angle", declared=True),
    "raw": Kind("raw"),
    "raw masks": Kind("raw", "coefficients"),
    "raw keypoints": Kind("raw", "keypoints", declared=True),
    "raw rotated": Kind("raw", "angle", declared=True),
    "raw separate": Kind("raw separate"),
}
_BEST = """scores = Sigmoid(logits)  best = ReduceMax<axes=[2]>(scores)
    index = ArgMax<axis=2>(scores)  label = Cast<to=1>(index)"""
_CENTRES = """low, high = Split<axis=2>(boxes)  sum = Add(low, high)  centre = Mul(sum, half)
    size = Sub(high, low)  centred = Concat<axis=2>(centre, size)"""


def _nms(i):
    return f"""b{i} = Gather(boxes, just{i})  s{i} = Gather(ranked, just{i})
        picks{i} = NonMaxSuppression(b{i}, s{i}, most, iou, threshold)
        keep{i} = Gather<axis=1>(picks{i}, two)
        t{i} = Gather(table, at{i})  rows{i} = Gather(t{i}, keep{i})"""


def head_model(kind):
    width = WIDTHS[kind.extra]
    tail = ", extra" if width and kind.extra != "masks" else ""
    box = "centred" if kind.extra == "angle" else "boxes"
    lines = [_BEST, _CENTRES, "ranked = Transpose<perm=[0,2,1]>(best)"]
    lines += [f"table = Concat<axis=2>({box}, best, label{tail})", _nms(0), _nms(1)]
    outputs = []
    for i in (0, 1):
        if kind.form == "rows":
            outputs.append(f"float[n{i},?] rows{i}")
        if kind.form == "separate":
            lines.append(f"""box{i} = Gather<axis=1>(rows{i}, four)
                score{i} = Gather<axis=1>(rows{i}, fifth)  c{i} = Gather<axis=1>(rows{i}, sixth)
                class{i} = Cast<to=7>(c{i})""")
            outputs += [f"float[n{i},4] box{i}", f"float[n{i}] score{i}", f"int64[n{i}] class{i}"]
        if kind.extra == "masks":
            lines.append(f"""e{i} = Gather(extra, at{i})  k{i} = Gather(e{i}, keep{i})
                m{i} = Reshape(k{i}, square)  mask{i} = Sigmoid(m{i})""")
            outputs.append(f"float[n{i},12,12] mask{i}")
        lines.append(f"""count{i} = Shape(keep{i})  long{i} = Concat<axis=0>(rows{i}, zeros)
            cut{i} = Slice(long{i}, just0, most)  padded{i} = Unsqueeze(cut{i}, just0)""")
    if kind.form == "padded":
        lines.append("y = Concat<axis=0>(padded0, padded1)  count = Concat<axis=0>(count0, count1)")
        outputs = [f"float[2,{KEPT},?] y", "int64[2] count"]
    if kind.form == "top":
        lines.append("""flat = Squeeze(best, just2)  top, places = TopK(flat, most)
            each = Unsqueeze(places, just2)  y = GatherND<batch_dims=1>(table, each)""")
        outputs = [f"float[2,{KEPT},?] y"]
    if kind.form == "raw":
        lines.append(f"r = Concat<axis=2>(centred, scores{tail})  y = Transpose<perm=[0,2,1]>(r)")
        outputs = [f"float[2,?,{ANCHORS}] y"]
    if kind.form == "raw separate":
        lines.append("y = Identity(boxes)")
        outputs = [f"float[2,{ANCHORS},4] y", f"float[2,{ANCHORS},{CLASSES}] scores"]
    inputs = [f"float[2,{ANCHORS},4] boxes", f"float[2,{ANCHORS},{CLASSES}] logits"]
    inputs += [f"float[2,{ANCHORS},{width}] extra"] * bool(width)
    if kind == KINDS["raw masks"]:
        inputs.append("float[2,32,8,8] planes")
        lines.append("prototypes = Identity(planes)")
        outputs.append("float[2,32,8,8] prototypes")
    model = parse(
        f"({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {' '.join(lines)} }}",
        **{f"just{i}": [i] for i in range(3)},
        **{"at0": 0, "at1": 1, "two": 2, "fifth": 4, "sixth": 5, "four": range(4)},
        **{"most": [KEPT], "iou": [IOU], "threshold": [THRESHOLD], "half": 0.5},
        square=[-1, 12, 12],
        zeros=np.zeros((KEPT, 6 + width * bool(tail))),
    )
    if kind.declared:
        task = {"keypoints": "pose", "angle": "obb"}[kind.extra]
        names = repr(dict(enumerate("abc")))
        helper.set_model_props(model, {"task": task, "names": names, "kpt_shape": "[17, 3]"})
    return model


def logit(score):
    return np.log(score / (1 - score))


def scene(kind, side, size, random):
    """The first anchors are objects that lie apart, and the rest are background."""
    cells = np.array([random.permutation(49)[:ANCHORS] for _ in range(2)])
    sizes = size * random.uniform(1, 1.3, (2, ANCHORS, 2))
    low = (
        (np.stack([cells % 7, cells // 7], -1) + random.uniform(0.05, 0.2, sizes.shape)) * side / 7
    )
    logits = random.uniform(-9, -6, (2, ANCHORS, CLASSES))
    for image in logits:
        scores = random.permutation(np.linspace(0.4, 0.9, OBJECTS))
        image[np.arange(OBJECTS), random.integers(0, CLASSES, OBJECTS)] = logit(scores)
    feed = {"boxes": np.concatenate([low, low + sizes], -1), "logits": logits}
    if kind.extra == "keypoints":
        points = low[:, :, None] + sizes[:, :, None] * random.random((2, ANCHORS, 17, 2))
        visible = random.random((2, ANCHORS, 17, 1))
        feed["extra"] = np.concatenate([points, visible], -1).reshape(2, ANCHORS, -1)
    elif kind.extra:
        spread = {"masks": 4, "angle": 0.5}.get(kind.extra, 1)
        feed["extra"] = random.normal(0, spread, (2, ANCHORS, WIDTHS[kind.extra]))
    if kind == KINDS["raw masks"]:
        feed["planes"] = random.normal(size=(2, 32, 8, 8))
    return {name: f32(array) for name, array in feed.items()}
