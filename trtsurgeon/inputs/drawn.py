"""Pictures that a detector finds something in, for a comparison that was given no inputs.

Most find something in the drawn scenes. One that was trained on other things gets a mosaic: its
best guess is varied in each tile, and the tile that it scores highest goes on to the next round.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from trtsurgeon.graph import Array, Tensors
from trtsurgeon.inputs.samples import Picture, Sample
from trtsurgeon.inputs.scenes import scenes
from trtsurgeon.pipeline.resizing import resize
from trtsurgeon.progress import log

_SCENES, _MOST_SCENES = 4, 8  # each four have things of all sizes
_ROUNDS = 96
_ENOUGH, _ENOUGH_IN_MOSAIC = 30, 8  # detections
_LONGEST_SIDE = 960  # as drawn
_TILES = 5  # along the shorter side
_SMALLEST_TILE = 32


class Guesses(NamedTuple):
    """A model's boxes in the first picture of a batch, however low they score."""

    corners: Array  # in the picture's pixels
    scores: Array
    detections: int  # those that score enough to be compared


Prepare = Callable[[Sequence[Picture]], Iterator[Sample]]
Guess = Callable[[Tensors], Guesses | None]


def drawn_samples(
    prepare: Prepare, size: tuple[int, int], seed: int, compared: Callable[[], int], guess: Guess
) -> Iterator[Sample]:
    """`compared` counts the detections in the samples so far."""
    height, width = (max(side * _LONGEST_SIDE // max(*size, _LONGEST_SIDE), 1) for side in size)
    drawn, pictures = enumerate(scenes(seed, height, width), 1), list[Picture]()
    while len(pictures) < _MOST_SCENES:
        more = [Picture(f"drawn scene {n}", resize(p, *size)) for n, p in islice(drawn, _SCENES)]
        pictures += more
        yield from prepare(more)
        if compared() >= _ENOUGH:
            return
    if not compared() and max(size) > _SMALLEST_TILE:
        random = np.random.default_rng(seed)
        mosaics = _search_mosaics(
            pictures, lambda picture: guess(next(prepare([picture])).feed), random
        )
        yield from prepare(mosaics)


def _search_mosaics(
    pictures: Sequence[Picture],
    look: Callable[[Picture], Guesses | None],
    random: np.random.Generator,
) -> list[Picture]:
    """The mosaic with the most detections, if any has one."""
    seen = [(each, p) for p in pictures if (each := look(p)) and len(each.scores)]
    if not seen:
        return []
    guesses, picture = max(seen, key=lambda pair: pair[0].scores.max())
    height, width, _ = picture.pixels.shape
    side = max(min(height, width) // _TILES, _SMALLEST_TILE)
    rows, columns = -(-height // side), -(-width // side)
    low, high = np.clip(guesses.corners[guesses.scores.argmax()].reshape(2, 2), 0, [width, height])
    reach = max(0.6 * (high - low).max(), 4)
    around = np.hstack([(low + high) / 2 - reach, (low + high) / 2 + reach])
    tile = Image.fromarray(picture.pixels).crop(tuple(around)).resize((side, side))
    best, most, place = [], 0, 0
    for done in range(_ROUNDS):
        log.info(
            "Looking for a picture that the model responds to", extra={"steps": (done, _ROUNDS)}
        )
        tiles = [tile if n == place else _varied(tile, random) for n in range(rows * columns)]
        grid = np.array(tiles).reshape(rows, columns, side, side, 3)
        mosaic = grid.swapaxes(1, 2).reshape(rows * side, columns * side, 3)
        picture = Picture("a mosaic that the model responds to", mosaic[:height, :width])
        if not (found := look(picture)) or not len(found.scores):
            continue
        if found.detections > most:
            best, most = [picture], found.detections
        if most >= _ENOUGH_IN_MOSAIC:
            break
        # A box over several tiles says little of any one.
        spans = np.maximum((found.corners[:, 2:] - found.corners[:, :2]).max(1) / side, 1.3)
        centre = found.corners[np.argmax(found.scores / spans**3)].reshape(2, 2).mean(0)
        column, row = np.clip(centre // side, 0, [columns - 1, rows - 1]).astype(int)
        place = row * columns + column  # it stays there, and so keeps its score
        tile = tiles[place]
    return best


def _varied(tile: Image.Image, random: np.random.Generator) -> Image.Image:
    """Warped a little, shaded, or with a few strokes on it."""
    side, kind = tile.width, random.integers(4)
    if kind == 0:
        turn = np.eye(2) + random.normal(0, 0.08, (2, 2))
        shift = (1 - turn.sum(1) + random.normal(0, 0.05, 2)) * side / 2
        matrix = np.column_stack([turn, shift]).ravel().tolist()
        edge = tile.getpixel((0, 0))
        return tile.transform(
            tile.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR, fillcolor=edge
        )
    if kind == 1:
        cells = random.choice([1, 3, 6, 12, 24, 48])
        shade = (
            128 + random.normal(0, 10, (cells, cells, 1)) + random.normal(0, 6, (cells, cells, 3))
        )
        shading = np.asarray(Image.fromarray(shade.astype(np.uint8)).resize(tile.size), int) - 128
        return Image.fromarray(np.clip(np.asarray(tile) + shading, 0, 255).astype(np.uint8))
    tile = tile.copy()
    pen = ImageDraw.Draw(tile, "RGBA")
    for _ in range(random.integers(1, 4)):
        centre, half = (
            random.uniform(0.1, 0.9, 2) * side,
            np.exp(random.uniform(-3.9, -1.2, 2)) * side,
        )
        colour = (*random.integers(0, 256, 3).tolist(), int(random.integers(40, 256)))
        if random.random() < 0.5:
            pen.ellipse([*centre - half, *centre + half], colour)
        else:
            half *= random.choice([-1, 1], 2)
            pen.line(
                [*centre - half, *centre + half], colour, int(random.integers(1, 2 + side // 16))
            )
    return tile
