"""Drawing detections on their frame."""

from __future__ import annotations

import colorsys
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from trtsurgeon.pipeline.arrays import Array
from trtsurgeon.pipeline.cutouts import Cutout

if TYPE_CHECKING:
    from PIL import Image

_GOLDEN_RATIO = 0.618  # steps of it keep the hues of any number of classes apart
_MASK_OPACITY = np.uint8(110)
_LEAST_VISIBILITY = 0.5


def draw(
    frame: Array,
    outlines: Array,
    classes: Array,
    labels: Sequence[str],
    masks: Sequence[Cutout] | None,
    keypoints: Array | None,
) -> Array:
    """A copy of the frame, with the first detection on top. `outlines` are the boxes' corners."""
    from PIL import Image, ImageDraw

    image = Image.fromarray(frame)
    pen, unit = ImageDraw.Draw(image), min(max(max(image.size) // 600, 1), 4)
    colours = [_colour(number) for number in classes.tolist()]
    rows = np.flatnonzero(np.isfinite(outlines).all((1, 2)))[::-1].tolist()
    for row in rows:
        if masks is not None and masks[row].pixels.size:
            opacity = Image.fromarray(masks[row].pixels * _MASK_OPACITY)
            image.paste(colours[row], masks[row].bounds, opacity)
        pen.line(outlines[row, [0, 1, 2, 3, 0]].ravel().tolist(), colours[row], 2 * unit)
        for x, y, *visibility in [] if keypoints is None else keypoints[row].tolist():
            if min(visibility, default=1) >= _LEAST_VISIBILITY:
                dot = [x - 3 * unit, y - 3 * unit, x + 3 * unit, y + 3 * unit]
                pen.ellipse(dot, colours[row], "black")
    for row in rows:
        label = _label(labels[row], colours[row], 12 * unit)
        x, y = outlines[row, outlines[row, :, 1].argmin()].tolist()
        corner = min(x - unit, image.width - label.width), y - label.height
        image.paste(label, (max(int(corner[0]), 0), max(int(corner[1]), 0)))
    return np.array(image)


def lettering(name: str) -> str:
    """Pillow's font has ASCII alone. Accents are dropped, and other scripts give nothing."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    return plain if plain.isascii() else ""


def _colour(number: int) -> tuple[int, ...]:
    return tuple(int(255 * c) for c in colorsys.hsv_to_rgb(number * _GOLDEN_RATIO % 1, 0.65, 1))


@lru_cache(1024)
def _label(text: str, colour: tuple[int, ...], size: int) -> Image.Image:
    """Lettering takes longer than all else, and a video shows the same labels again and again."""
    from PIL import Image, ImageDraw, ImageFont

    font, text = ImageFont.load_default(size), " ".join(text.split())
    label = Image.new("RGB", (int(font.getlength(text)) + size // 2, size * 4 // 3), colour)
    ImageDraw.Draw(label).text((size // 4, 0), text, "black", font)
    return label
