"""`compare --report`."""

from collections import Counter
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import trtsurgeon
from tests.cli.test_cli import LEAKY, cli
from tests.support.graphs import f32, parse, save
from trtsurgeon.compare.examining import examine
from trtsurgeon.compare.expected import Expected
from trtsurgeon.compare.report import draw
from trtsurgeon.compare.tolerance import Tolerance
from trtsurgeon.heads import Field, Head
from trtsurgeon.inputs.samples import Picture

BOXES = f32([[4, 2, 30, 20], [10, 25, 60, 31], [40, 1, 50, 9]])
PICTURES = [Picture(title, np.zeros((32, 64, 3), np.uint8)) for title in "ab"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def detector(name, rows, output="boxes"):
    model = parse(
        """(float[1,3,32,64] x) => (float[N,4] boxes) {
            kept = NonMaxSuppression(all, scores, limit)  rows = Gather<axis=1>(kept, two)
            boxes = Gather(list, rows) }""",
        all=BOXES[None, rows],
        list=BOXES[rows],
        scores=f32([[[0.9, 0.8]]]),
        limit=[9],
        two=2,
    )
    model.graph.output[0].name = model.graph.node[-1].output[0] = output
    return save(model, name)


def test_the_page_marks_what_is_on_one_side_and_keeps_names_as_text():
    name = '"><script>alert(1)<!--{{ 7*7 }}'
    Image.new("RGB", (128, 64)).save(f"{name}.png")
    files = detector("a.onnx", [0, 1], name), detector(f"{name}.onnx", [0, 2], name)
    result = trtsurgeon.compare(*files, images=f"{name}.png", report="out.html")
    page = Page(result.report)
    drawn = [(a["class"], float(a["x"]), float(a["height"])) for t, a in page.tags if t == "rect"]
    assert Counter(box for box in drawn if box[1] != 2) == Counter(
        [
            ("reference matched", 4, 18),
            ("candidate matched", 4, 18),
            ("reference unmatched", 10, 6),
            ("candidate unmatched", 40, 8),
        ]
    )
    assert all(text in page.text for text in ("the outputs differ", "1 missing, 1 extra", name))
    assert not {"script", "link", "img"} & {tag for tag, _ in page.tags}
    (address,) = [attrs["href"] for _, attrs in page.tags if "href" in attrs]
    assert address.startswith("data:image/jpeg;base64,/9j/")


def figures(outputs, pictures, per_image=False, box_format="xyxy"):
    heads = [
        Head((Field(name, "box", 0, 4),), 1 + per_image, "nms", box_format=box_format)
        for name in outputs
    ]
    findings = examine(Expected(outputs, heads), outputs, Tolerance("fp32"))
    return [
        (figure.title, [d.corners for d in figure.detections if d.side == "reference"])
        for figure in draw(pictures, findings)
    ]


@pytest.mark.parametrize("order", ["boxes, s, c", "c, s, boxes", "s, boxes, c"])
def test_the_box_is_the_one_that_the_graph_suppresses_by(order):
    model = parse(
        f"""(float[3,4] boxes, float[3,1] s, float[3,1] c) => (float[N,6] y) {{
            all = Unsqueeze(boxes, zero)  scores = Reshape(s, flat)
            kept = NonMaxSuppression(all, scores, limit)  rows = Gather<axis=1>(kept, two)
            table = Concat<axis=1>({order})  y = Gather(table, rows) }}""",
        zero=[0],
        flat=[1, 1, -1],
        limit=[9],
        two=2,
    )
    feed = {"boxes": BOXES, "s": f32([[0.9], [0.5], [0.3]]), "c": f32([[70], [71], [72]])}
    trtsurgeon.compare(save(model), "model.onnx", inputs=feed, report="out.html")
    drawn = [a for _, a in Page("out.html").tags if a.get("class") == "reference matched"]
    assert [[float(a["x"]), float(a["y"])] for a in drawn] == BOXES[:, :2].tolist()


@pytest.mark.parametrize(
    ("box_format", "stored"),
    [
        ("yxyx", (BOXES / f32([64, 32, 64, 32]))[:, [1, 0, 3, 2]]),
        ("cxcywh", np.hstack([(BOXES[:, :2] + BOXES[:, 2:]) / 2, BOXES[:, 2:] - BOXES[:, :2]])),
    ],
)
def test_box_formats(box_format, stored):
    np.testing.assert_array_equal(
        figures({"y": stored}, PICTURES[:1], False, box_format)[0][1], BOXES
    )


def test_each_box_goes_on_its_own_picture():
    first, second = (list(map(tuple, BOXES[i : i + 1].tolist())) for i in (0, 1))
    expected = [("a", first), ("b", second)]
    padded = np.stack([BOXES[:2], BOXES[:2] * 0], 1)
    assert figures({"y": padded}, PICTURES, per_image=True) == expected
    assert figures({"y0": BOXES[:1], "y1": BOXES[1:2]}, PICTURES) == expected
    ((title, boxes),) = figures({"y": BOXES[:2]}, PICTURES)
    assert (title, boxes) == ("These boxes belong to no single image", first + second)


def test_a_model_without_boxes_or_pictures():
    save(parse(LEAKY))
    assert "Wrote out.html" in cli("compare model.onnx model.onnx --report out.html")
    assert "the outputs agree" in Page("out.html").text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--report model.onnx", "ends in .html"),
        ("--report no/out.html", "does not exist. Create it, or use --report"),
        ("--box-format yxyx", "only applies with --report"),
        ("--report out.html --inputs missing.npz", "missing.npz"),
    ],
)
def test_bad_input_writes_nothing(flags, message):
    save(parse(LEAKY))
    assert message in cli(f"compare model.onnx model.onnx {flags}", 2)
    assert [path.name for path in Path().iterdir()] == ["model.onnx"]
