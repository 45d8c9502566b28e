"""A tiny YOLO whose weights are written down, and labelled images that it gets right.

An image is a grid of tiles. A red, green or blue tile is an object of class 0, 1 or 2.
"""

import json
from pathlib import Path

import numpy as np
from onnx import helper
from PIL import Image

from tests.support.graphs import save
from tests.support.networks import named

NAMES = ["red", "green", "blue"]
TILE, ACROSS, WIDTH = 8, 4, 16
SIDE = TILE * ACROSS


def tile_model(path="model.onnx", *, outlier=1.0, batch=1, opset=17, names=NAMES):
    """`outlier` is the size of an idle channel that the layer "c" reads, and so its range."""
    random = np.random.default_rng(0)
    eye = np.eye(WIDTH)[..., None, None]
    stem = random.uniform(0, 1 / (3 * TILE**2), (WIDTH, 3, TILE, TILE))
    stem[:3] = np.eye(3)[..., None, None] / TILE**2
    passing, idle = eye * (np.arange(WIDTH) < 3)[:, None, None, None], np.zeros(WIDTH)
    idle[-1] = outlier
    rows, columns = np.divmod(np.arange(ACROSS**2), ACROSS)
    model = named(
        f"""(float[{batch},3,{SIDE},{SIDE}] images) => (float[{batch},7,{ACROSS**2}] output0) {{
            a = Conv<strides=[{TILE},{TILE}]>(images, stem) ra = Relu(a)
            b = Conv(ra, wb) rb = Relu(b) sum = Add(ra, rb)
            w = Conv(sum, ww, idle) rw = Relu(w) c = Conv(rw, wc) rc = Relu(c)
            box = Conv(rc, wbox) cls = Conv(rc, wcls, shift)
            offsets = Reshape(box, four) cells = Add(offsets, grid) boxes = Mul(cells, stride)
            logits = Reshape(cls, three) scores = Sigmoid(logits)
            output0 = Concat<axis=1>(boxes, scores) }}""",
        opset=opset,
        **{"stem": stem, "wb": eye, "ww": passing / 2, "idle": idle, "wc": passing},
        **{"wbox": np.zeros((4, WIDTH, 1, 1)), "wcls": eye[:3] * 16, "shift": np.full(3, -10.0)},
        **{"four": [0, 4, -1], "three": [0, 3, -1], "stride": np.full((1, ACROSS**2), TILE * 1.0)},
        grid=np.stack([columns + 0.5, rows + 0.5, *np.ones((2, ACROSS**2))])[None],
    )
    del model.opset_import[1]
    facts = {"author": "Ultralytics", "task": "detect", "head": "Detect", "stride": str(TILE)}
    facts |= {"names": str(dict(enumerate(names))), "imgsz": str([SIDE, SIDE])}
    helper.set_model_props(model, facts)
    return save(model, path)


def tile_data(folder="data", count=16, zoom=2):
    """Writes data.yaml with its images and labels. Some tiles are faint, and so score low."""
    random, root = np.random.default_rng(1), Path(folder)
    for kind in ("images", "labels"):
        (root / kind / "val").mkdir(parents=True)
    for index in range(count):
        tiles, lines = np.zeros((ACROSS, ACROSS, 3), np.uint8), []
        for cell in random.choice(ACROSS**2, 3, replace=False):
            (row, column), category = divmod(cell, ACROSS), random.integers(3)
            tiles[row, column, category] = random.choice([100, 200, 250]) + random.integers(5)
            box = np.array([column + 0.5, row + 0.5, 1, 1]) / ACROSS
            lines.append(" ".join(map(str, [category, *box])) + "\n")
        pixels = tiles.repeat(TILE * zoom, 0).repeat(TILE * zoom, 1)
        Image.fromarray(pixels).save(root / f"images/val/{index:03}.png")
        (root / f"labels/val/{index:03}.txt").write_text("".join(lines))
    (root / "data.yaml").write_text(f"val: images/val\nnames: {json.dumps(NAMES)}\n")
    return root / "data.yaml"


def as_coco(data, names=NAMES, ids=None, points=0):
    """The validation split of a data.yaml as COCO's JSON, read without the product."""
    root, ids = Path(data).parent, ids or range(len(names))
    content = {"images": [], "annotations": []}
    content["categories"] = [{"id": n, "name": name} for n, name in zip(ids, names, strict=True)]
    for file in sorted((root / "images/val").iterdir()):
        with Image.open(file) as image:
            size = image.size
        entry = {"id": int(file.stem), "file_name": file.name}
        content["images"].append(entry | {"width": size[0], "height": size[1]})
        for line in (root / f"labels/val/{file.stem}.txt").read_text().splitlines():
            category, *numbers = map(float, line.split())
            serial = len(content["annotations"]) + 1
            fields = {"id": serial, "image_id": entry["id"], "category_id": ids[int(category)]}
            content["annotations"].append(fields | _shape(np.array(numbers), size, points))
    return content


def _shape(numbers, size, points):
    if len(numbers) == 4 + 3 * points:
        centre, sides = numbers[:4].reshape(2, 2) * size
        keypoints = (numbers[4:].reshape(-1, 3) * [*size, 1]).ravel().tolist()
        corner, more = centre - sides / 2, {"keypoints": keypoints, "num_keypoints": points}
    else:
        polygon = numbers.reshape(-1, 2) * size
        corner, sides = polygon.min(0), np.ptp(polygon, axis=0)
        more = {"segmentation": [polygon.ravel().tolist()]}
    area = float(0.53 * sides.prod())
    return {"bbox": [*corner.tolist(), *sides.tolist()], "area": area, "iscrowd": 0, **more}


def pycocotools_map(labels, results, iou_type="bbox", sigmas=None):
    """mAP 50-95 and mAP 50 by the reference implementation."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    truth = COCO()
    truth.dataset = {"info": {}, **json.loads(json.dumps(labels))}
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(str(results)), iou_type)
    if sigmas is not None:
        evaluation.params.kpt_oks_sigmas = np.array(sigmas)
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return tuple(evaluation.stats[:2])
