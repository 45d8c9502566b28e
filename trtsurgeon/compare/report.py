"""A comparison as one HTML page that needs no other file and runs no script."""

from __future__ import annotations

import base64
import io
import itertools
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import IO

import jinja2
import numpy as np
from PIL import Image

from trtsurgeon.compare.findings import Findings, Pairing
from trtsurgeon.compare.tables import Table
from trtsurgeon.files import atomic_write
from trtsurgeon.graph import Array
from trtsurgeon.heads import BOX_FORMATS
from trtsurgeon.inputs.samples import Picture

_LONGEST_SIDE = 960  # of a picture as it is stored in the page
_TINTS = [(0, 255, 170, 130), (90, 140, 255, 130), (255, 240, 60, 130), (255, 255, 255, 130)]
_ON_ONE_SIDE = (255, 45, 111, 255)
_VISIBLE = 0.5  # of a keypoint or a mask's pixel
_MOST_LISTED = 8  # numbers of one field


@dataclass(frozen=True)
class Detection:
    """In the picture's pixels."""

    side: str  # reference or candidate
    fate: str  # matched, rounding or unmatched
    corners: tuple[float, ...]  # left, top, right, bottom
    degrees: float  # about its centre
    numbers: str
    label: str  # its class and score, where the rows are detections
    keypoints: list[list[float]]  # the visible ones

    @property
    def is_drawn(self) -> bool:
        return bool(np.isfinite([*self.corners, self.degrees]).all())

    def label_place(self, figure: Figure, size: float) -> tuple[float, float]:
        """Above the box, or in the middle of a rotated one, and inside the picture."""
        left, top, right, bottom = self.corners
        length = 0.55 * size * len(self.label)
        x, y = ((left + right - length) / 2, (top + bottom) / 2) if self.degrees else (left, top)
        return max(min(x, figure.width - length), 0), min(max(y - size / 4, size), figure.height)


@dataclass(frozen=True)
class Figure:
    title: str
    caption: str
    width: float
    height: float
    jpeg: str | None  # in base64
    detections: Sequence[Detection] = ()
    masks: str | None = None  # a PNG to lay over it, in base64


def draw(pictures: Sequence[Picture], findings: Findings) -> list[Figure]:
    """Each picture with its boxes. Boxes that belong to no picture get an empty field."""
    heads = [p for p in findings.pairings if p.found.head.field("box")]
    heads = [pairing for pairing in heads if pairing.found.head.box_format in BOX_FORMATS]
    lists = [pairing for pairing in heads if not pairing.found.head.per_image]
    figures = []
    for pairing in heads:
        shown: Sequence[Picture | None] = [None]
        if pairing not in lists:
            used = max(len(side.lengths()) for side in (pairing.expected, pairing.found))
            shown = pictures if used <= len(pictures) else [None] * used
        elif len(pictures) in (1, len(lists)):  # torchvision gives each image outputs of its own
            shown = [pictures[lists.index(pairing) % len(pictures)]]
        stray = "rounding" if findings.is_rounding else "unmatched"
        figures += [_figure(pairing, image, picture, stray) for image, picture in enumerate(shown)]
    for picture in () if figures else pictures:
        height, width = picture.pixels.shape[:2]
        caption = "No output holds boxes to draw"
        figures.append(Figure(picture.title, caption, width, height, _jpeg(picture.pixels)))
    return figures


def _figure(pairing: Pairing, image: int, picture: Picture | None, stray: str) -> Figure:
    head, tables = pairing.found.head, (pairing.expected, pairing.found)
    is_normalized = tables[0 if pairing.detections.reference else 1].is_normalized
    width, height = picture.pixels.shape[1::-1] if picture else (1000, 1000)
    scale = np.array((width, height) if is_normalized else (1, 1))
    detections, shown = list[Detection](), []
    for side, name in enumerate(("reference", "candidate")):
        is_shown = (tables[side].images == image) & ~pairing.faint[side]
        shown.append(tables[side].take(is_shown))
        detections += _detections(name, shown[side], pairing.fates(side, stray)[is_shown], scale)
    box = head.field("box")
    assert box is not None
    caption = (
        f"{box.output}, columns {box.start} to {box.stop - 1}, as {head.box_format} in "
        + ("normalized coordinates" if is_normalized else "pixels")
        + ("" if head.selection else "; every anchor from --min-score up, before any NMS")
    )
    if picture:
        images = _jpeg(picture.pixels), detections, _masks(picture, *shown)
        return Figure(picture.title, caption, width, height, *images)
    if not is_normalized:
        width = height = max([1.0, *(max(each.corners) for each in detections if each.is_drawn)])
    return Figure("These boxes belong to no single image", caption, width, height, None, detections)


def _detections(side: str, table: Table, fates: Array, scale: Array) -> Iterator[Detection]:
    assert table.corners is not None
    head, scores = table.head, table.confidence
    angles, classes, keypoints = table.get("angle"), table.get("class"), table.get("keypoint")
    short = [field for field in head.fields if field.width <= _MOST_LISTED]
    listed = [(field.role, table.scores(field)) for field in short if field.role != "keypoint"]
    if scores is not None and "score" not in dict(listed):
        listed.append(("score", scores[:, None]))
    names = dict(enumerate(head.class_names))
    for row, fate in enumerate(fates):
        label = [] if classes is None else [names.get(classes[row, 0], f"{classes[row, 0]:g}")]
        label += [] if scores is None else [f"{scores[row]:.2f}"]
        points = np.reshape([] if keypoints is None else keypoints[row], (-1, head.keypoint_width))
        is_visible = np.isfinite(points).all(1) & (points[:, 2:] >= _VISIBLE).all(1)
        yield Detection(
            side,
            fate,
            tuple((table.corners[row] * np.tile(scale, 2)).tolist()),
            0 if angles is None else float(np.degrees(angles[row, 0])),
            "; ".join(f"{role} {' '.join(f'{n:.5g}' for n in part[row])}" for role, part in listed),
            " ".join(label) if head.selection else "",
            (points[is_visible, :2] * scale).tolist(),
        )


def _masks(picture: Picture, expected: Table, found: Table) -> str | None:
    """The candidate's, each in a colour of its own, and the pixels that only one side covers."""
    field = found.head.field("mask")
    if field is None:
        return None
    plane = found.tensors[field.output].shape[-2:]
    covers_it = picture.placement or plane == picture.pixels.shape[:2]
    if not covers_it or found.whole(field).shape[1] != np.prod(plane):
        return None
    wanted, got = (side.columns(field).reshape(-1, *plane) > _VISIBLE for side in (expected, found))
    overlay = np.zeros((*plane, 4), np.uint8)
    for mask, tint in zip(got[::-1], itertools.cycle(_TINTS)):
        overlay[mask] = tint
    overlay[wanted.any(0) != got.any(0)] = _ON_ONE_SIDE
    if picture.placement:
        left, top, right, bottom = picture.placement.window
        overlay = overlay[top:bottom, left:right]
    return _encoded(Image.fromarray(overlay), "PNG")


def _encoded(image: Image.Image, kind: str) -> str:
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    image.save(stored := io.BytesIO(), kind, quality=85)
    return base64.b64encode(stored.getvalue()).decode()


def _jpeg(pixels: Array) -> str:
    if pixels.dtype != np.uint8:  # normalised in some way, so stretch it over the visible range
        values = np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0)
        pixels = np.rint((values - values.min()) * 255 / (np.ptp(values) or 1)).astype(np.uint8)
    return _encoded(Image.fromarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)).copy()), "JPEG")


class Report:
    """Its figures wait in the file `spool`, so that memory does not grow with their number."""

    def __init__(self, path: Path, spool: IO[bytes]) -> None:
        self._path, self._spool, self._has_figures = path, spool, False

    def add(self, pictures: Sequence[Picture], findings: Findings) -> None:
        """Those of the next case."""
        figures = draw(pictures, findings)
        self._has_figures |= bool(figures)
        pickle.dump(figures, self._spool)

    def write(self, result: object) -> None:
        """`result` is `compare`'s."""
        environment = jinja2.Environment(
            autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        source = files(__package__).joinpath("report.html.jinja").read_text("utf-8")
        self._spool.seek(0)
        page = environment.from_string(source).stream(
            result=result,
            has_figures=self._has_figures,
            next_figures=lambda: pickle.load(self._spool),
        )
        with atomic_write(self._path) as file:
            page.dump(file, "utf-8", "backslashreplace")  # a file's name need not be UTF-8
