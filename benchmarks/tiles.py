"""Times the chain's tiles on this GPU, and fits the model that chooses among them.

    python -m benchmarks.tiles

It needs nvcc, and prints the constants for plugins/kernels/steps/tile_costs.h. The layers are drawn
at random. Half of them are fitted, and the other half judge the old constants and the new.
"""

from __future__ import annotations

import ctypes
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

PLUGINS = Path(__file__).parents[1] / "plugins"
STEPS = PLUGINS / "kernels" / "steps"
LAYERS, TILES, ROUNDS = 400, 80, 12
CHANNELS = (16, 24, 32, 48, 64, 80, 96, 128, 192, 256, 384, 512, 768)


def compiled(folder: Path) -> ctypes.CDLL:
    sources = [Path(__file__).with_suffix(".cpp"), STEPS / "conv.cu", *STEPS.glob("*.cpp")]
    flags = ["-O3", "-std=c++20", "-arch=native", "--fmad=false", "-shared", "-Xcompiler=-fPIC"]
    subprocess.run(["nvcc", *flags, f"-I{PLUGINS}", *sources, "-o", folder / "t.so"], check=True)
    return ctypes.CDLL(str(folder / "t.so"))


def layers() -> Iterator[list[int]]:
    """As `Layer` in tiles.cpp. In a detector, the larger a map, the fewer its channels."""
    random = np.random.default_rng(0)
    while True:
        batch = random.choice([1, 1, 1, 1, 2, 4, 8, 32])
        side = int(np.exp(random.uniform(np.log(10), np.log(330))))
        channels, filters, tail = random.choice(CHANNELS, 3)
        kernel, stride = [(1, 1), (1, 1), (3, 1), (3, 1), (3, 2)][random.integers(5)]
        widest = max(channels, filters, tail)
        if 1000 < side * max(channels, filters) < 16000 and batch * side * side * widest < 1 << 27:
            paired = random.random() < 0.3 and max(filters, tail) <= 128
            has_residual = random.random() < 0.2
            is_plain = kernel == 1 and not (paired or has_residual)
            depthwise_stride = random.choice([0, 0, 1, 2]) * is_plain
            shape = batch, side, channels, filters, kernel, stride
            yield [*shape, has_residual, tail * paired, depthwise_stride]


class Measurements:
    """The logarithms of the tiles' times, layer after layer."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        rows = []
        for layer in layers():
            times = np.zeros(TILES, np.float32)
            if count := library.timeTiles(np.array(layer, np.int32).ctypes, TILES, times.ctypes):
                rows.append(times[:count])
            if len(rows) == LAYERS:
                break
        if min(row.min() for row in rows) <= 0:
            raise SystemExit("CUDA failed. This needs a GPU of compute capability 8.0 or more.")
        self._times = np.log(np.concatenate(rows))
        self._layer = np.repeat(np.arange(LAYERS), [len(row) for row in rows])
        self._starts = np.flatnonzero(np.diff(self._layer, prepend=-1))
        self._losses = self._above_least(self._times)

    def _above_least(self, values: Floats) -> Floats:
        return np.subtract(values, np.minimum.reduceat(values, self._starts)[self._layer])

    def _mean(self, values: Floats, weights: Floats) -> Floats:
        return np.divide(*(np.add.reduceat(v, self._starts) for v in (values * weights, weights)))

    def judge(self, costs: Floats, doubt: float) -> tuple[Floats, Floats]:
        """For each layer, what the model's choice loses against the best, and its squared error.

        Tiles that the model puts within `doubt` of its choice count too, which smooths the fit.
        """
        predicted = np.zeros(len(self._times))
        self._library.predict(costs.ctypes, predicted.ctypes)
        predicted = np.log(predicted)
        chances = np.exp(-self._above_least(predicted) / doubt)
        errors = self._mean((predicted - self._times) ** 2, 1 / (1 + (4 * self._losses) ** 2))
        return self._mean(self._losses, chances), errors


def fitted(measured: Measurements, start: Floats) -> Floats:
    """One constant at a time, in steps that shrink."""

    def badness(costs: Floats) -> float:
        losses, errors = measured.judge(costs, doubt=0.015)
        drift = np.sum(np.log(costs / start) ** 2)
        return float(np.mean(losses[::2] + 0.6 * errors[::2]) + 2e-4 * drift)

    best = start
    for step in np.geomspace(1, 0.05, ROUNDS):
        for change in step * np.eye(len(start)):
            best = min(best, best * np.exp(change), best / np.exp(change), key=badness)
    return best


def main() -> None:
    struct = (STEPS / "tile_costs.h").read_text().partition("struct Costs")[2].partition("};")[0]
    names, values = zip(*re.findall(r"(\w+) = ([\d.e+-]+)", struct), strict=True)
    with tempfile.TemporaryDirectory() as folder:
        measured = Measurements(compiled(Path(folder)))
    old = np.array(values, np.float64)
    new = fitted(measured, old)
    print(", ".join(f"{name} = {value:.3g}" for name, value in zip(names, new, strict=True)))
    for title, costs in (("old", old), ("new", new)):
        losses = np.expm1(measured.judge(costs, doubt=1e-9)[0][1::2])
        print(f"The {title} ones lose {losses.mean():.1%} on average, {losses.max():.0%} at most.")


if __name__ == "__main__":
    main()
