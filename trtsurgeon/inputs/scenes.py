"""Drawn pictures that trained detectors respond to, as they do not to noise.

Each holds people, faces, signs, clocks and plain shapes, on a blurred ground and with some grain.
The first four have things of all sizes between them, so that each level of a head finds some.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter, ImageFont

Pixels = NDArray[np.uint8]
Random = np.random.Generator
Colour = tuple[int, ...]
Pen = ImageDraw.ImageDraw

_SKINS = [(236, 188, 160), (214, 160, 126), (170, 116, 84), (120, 80, 58)]
_DARK, _WHITE = (30, 24, 22), (245, 245, 245)
_MOST_THINGS = 28
_SIDE = 400  # each thing is drawn in a square of this side, and then scaled


def scenes(seed: int = 0, height: int = 480, width: int = 640) -> Iterator[Pixels]:
    """An endless series of RGB pictures, each [height, width, 3]."""
    random = np.random.default_rng(seed)
    things = itertools.cycle([_person, _shape, _head, _sign, _person, _shape, _clock])
    for rows in itertools.cycle([3, 14, 1, 7, 2, 10, 4, 20]):
        ground = np.clip(random.normal(random.uniform(60, 190), 30, (4, 5, 3)), 0, 255)
        picture = Image.fromarray(ground.astype(np.uint8)).resize((width, height))
        side = max(min(height, width) // rows, 1)
        cells = list(itertools.product(range(0, height, side), range(0, width, side)))
        if len(cells) > _MOST_THINGS:
            cells = random.permutation(cells)[:_MOST_THINGS].tolist()
        for top, left in cells:
            if top + side // 2 <= height and left + side // 4 <= width:
                _place(picture, next(things), left, top, side, random)
        grain = random.normal(0, 4, (height, width, 3))
        yield np.clip(np.asarray(picture) + grain, 0, 255).astype(np.uint8)


def _place(
    picture: Image.Image,
    draw: Callable[[Pen, Random], None],
    left: int,
    top: int,
    side: int,
    random: Random,
) -> None:
    thing = Image.new("RGBA", (_SIDE, _SIDE))
    draw(ImageDraw.Draw(thing), random)
    turn = random.uniform(0, 360) if draw is _shape else random.uniform(-8, 8)
    size = max(int(side * random.uniform(0.5 if draw is _shape else 0.75, 1)), 1)
    thing = thing.rotate(turn).filter(ImageFilter.GaussianBlur(1.5)).resize((size, size))
    x, y = random.integers(0, side - size + 1, 2).tolist()
    picture.paste(thing, (left + x, top + y), thing)


def _colour(random: Random) -> Colour:
    return tuple(random.integers(0, 256, 3).tolist())


def _oval(pen: Pen, x: float, y: float, across: float, down: float, colour: Colour) -> None:
    pen.ellipse((x - across, y - down, x + across, y + down), colour)


def _shape(pen: Pen, random: Random) -> None:
    kind, half = random.integers(3), random.uniform(40, 120)
    if kind == 0:
        _oval(pen, 200, 200, 160, half, _colour(random))
    elif kind == 1:
        pen.rectangle((40, 200 - half / 2, 360, 200 + half / 2), _colour(random))
    else:
        pen.polygon([(50, 200 - half), (50, 200 + half), (370, 200)], _colour(random))


def _face(pen: Pen, x: float, y: float, r: float, skin: Colour) -> None:
    shade = tuple(int(0.75 * part) for part in skin)
    _oval(pen, x, y - 0.25 * r, 1.12 * r, 1.25 * r, _DARK)
    _oval(pen, x, y + 0.15 * r, r, 1.2 * r, skin)
    for eye in (x - 0.42 * r, x + 0.42 * r):
        _oval(pen, eye, y - 0.12 * r, 0.3 * r, 0.18 * r, shade)
        _oval(pen, eye, y - 0.1 * r, 0.19 * r, 0.08 * r, _WHITE)
        _oval(pen, eye, y - 0.1 * r, 0.09 * r, 0.09 * r, _DARK)
        _oval(pen, eye, y - 0.35 * r, 0.25 * r, 0.05 * r, _DARK)
    _oval(pen, x, y + 0.38 * r, 0.2 * r, 0.1 * r, shade)
    _oval(pen, x, y + 0.75 * r, 0.36 * r, 0.1 * r, (150, 70, 70))


def _head(pen: Pen, random: Random) -> None:
    skin = _SKINS[random.integers(len(_SKINS))]
    pen.rounded_rectangle((40, 285, 360, 460), 70, _colour(random))
    pen.rounded_rectangle((162, 200, 238, 310), 30, skin)
    _face(pen, 200, 140, 85, skin)


def _person(pen: Pen, random: Random) -> None:
    skin, shirt = _SKINS[random.integers(len(_SKINS))], _colour(random)
    trousers = tuple(part // 3 for part in _colour(random))

    def limb(x: float, y: float, side: int, length: float, reach: float, *colours: Colour) -> None:
        for colour, thickness in zip(colours, (0.36 * length, 0.28 * length), strict=True):
            angle = side * random.uniform(0.1, 1) * reach
            end = x + length * np.sin(angle), y + length * np.cos(angle)
            pen.line([(x, y), end], colour, int(thickness))
            _oval(pen, *end, thickness / 2, thickness / 2, colour)
            x, y = end

    for side in (-1, 1):
        limb(200 + 18 * side, 205, side, 88, 0.3, trousers, trousers)
        limb(200 + 38 * side, 92, side, 62, 0.9, shirt, skin)
    pen.rounded_rectangle((162, 78, 238, 215), 16, shirt)
    pen.rectangle((191, 60, 209, 84), skin)
    _face(pen, 200, 40, 21, skin)


def _sign(pen: Pen, random: Random) -> None:
    pen.rectangle((192, 200, 208, 400), (110, 110, 110))
    pen.regular_polygon((200, 160, 150), 8, fill=_WHITE)
    pen.regular_polygon((200, 160, 140), 8, fill=(int(random.integers(160, 230)), 20, 30))
    pen.text((200, 160), "STOP", _WHITE, ImageFont.load_default(90), "mm", stroke_width=2)


def _clock(pen: Pen, random: Random) -> None:
    _oval(pen, 200, 200, 170, 170, tuple(part // 2 for part in _colour(random)))
    _oval(pen, 200, 200, 150, 150, _WHITE)
    font = ImageFont.load_default(40)
    for hour in range(1, 13):
        place = 200 + 120 * np.sin(hour * np.pi / 6), 200 - 120 * np.cos(hour * np.pi / 6)
        pen.text(place, str(hour), _DARK, font, "mm")
    for length, angle in zip((70, 105), random.uniform(0, 2 * np.pi, 2), strict=True):
        pen.line([200, 200, 200 + length * np.sin(angle), 200 + length * np.cos(angle)], _DARK, 9)
