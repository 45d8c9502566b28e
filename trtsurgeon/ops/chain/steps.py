"""What a chain's plan is made of. The fields, in their order, are a stored format.

docs/ops/chain.md says what each step computes. plugins/chain/plan.h is the twin in C++.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from trtsurgeon.ops.letterbox import Letterbox

PACK = 8  # views start and end on multiples of this many channels, which are 16 bytes
MOST_SOURCES = 4  # of a convolution or a join
MOST_STREAMS = 8
MOST_STEPS = 4096
MOST_CHANNELS = 1 << 15  # of a buffer
MOST_TOKENS = 1 << 15  # of an image. They are a map of one column
MOST_HEAD_CHANNELS = 128  # of a query, a key or a value
LARGEST_WINDOW = 64  # a kernel's side, a stride, a dilation or a factor
LARGEST_PAD = 1 << 12
UPSAMPLINGS = (1, 2, 4, 8, 16)
BLOCK_CHANNELS = 4  # of each pixel in a block of 2x2

Pair = tuple[int, int]  # down, across
Pads = tuple[int, int, int, int]  # top, left, bottom, right
NO_PADS = (0, 0, 0, 0)


def padded(channels: int, unit: int = PACK) -> int:
    return -(-channels // unit) * unit


class View(NamedTuple):
    """Some channels of a buffer. With `upsampling`, each pixel is read as a square of that side."""

    buffer: int
    start: int
    channels: int
    upsampling: int = 1

    @property
    def end(self) -> int:
        return self.start + self.channels

    def part(self, start: int, channels: int) -> View:
        return self._replace(start=self.start + start, channels=channels)

    def upsampled(self, factor: int) -> View:
        return self._replace(upsampling=self.upsampling * factor)

    def overlaps(self, other: View) -> bool:
        return self.buffer == other.buffer and self.start < other.end and other.start < self.end


class Function(IntEnum):
    IDENTITY = 0
    CLIP = 1  # to alpha..beta
    LEAKY_RELU = 2  # with the slope alpha
    SILU = 3
    SIGMOID = 4
    HARD_SIGMOID = 5  # alpha x + beta, clipped to 0..1
    HARD_SWISH = 6  # x times that
    MISH = 7
    GELU = 8
    GELU_TANH = 9
    TANH = 10


class Activation(NamedTuple):
    function: Function = Function.IDENTITY
    alpha: float = 0.0
    beta: float = 0.0


IDENTITY = Activation()
RELU = Activation(Function.CLIP, 0.0, float("inf"))
SILU = Activation(Function.SILU)


class Window(NamedTuple):
    kernel: Pair = (1, 1)
    strides: Pair = (1, 1)
    dilations: Pair = (1, 1)
    pads: Pads = NO_PADS

    def growth(self, axis: int) -> int:
        """The output's length is (the input's + this) // stride."""
        reach = (self.kernel[axis] - 1) * self.dilations[axis] + 1
        return sum(self.pads[axis::2]) - reach + self.strides[axis]


class Operation(IntEnum):
    ADD = 0
    MUL = 1


class Reduction(IntEnum):
    MAX = 0
    MEAN = 1


class Interpolation(IntEnum):
    NEAREST = 0
    HALF_PIXEL = 1  # bilinear, as is the next
    ALIGN_CORNERS = 2


class Form(IntEnum):
    """How an output lies in memory. Its shape is [B, C, H, W] in each."""

    CHANNELS_LAST = 0  # halves. A whole buffer leaves so at no cost
    PLANAR_HALF = 1
    PLANAR_FLOAT = 2


@dataclass(frozen=True)
class Load:
    """An input [B, channels, H, W]. With `blocks` it is padded, and 2x2 pixels become one."""

    target: View
    input: int
    channels: int
    blocks: bool = False
    pads: Pads = NO_PADS


@dataclass(frozen=True)
class LoadFrames:
    """A Load of what the letterbox makes of an input. Its placement is an output."""

    target: View
    input: int
    output: int
    letterbox: Letterbox
    blocks: bool = False
    pads: Pads = NO_PADS


@dataclass(frozen=True)
class Store:
    source: View
    output: int
    channels: int
    form: Form


@dataclass(frozen=True)
class Conv:
    """last(activation(convolution of the joined sources) + residual).

    With `upscale`, the convolution makes that many pixels' channels, which are then laid side by
    side and cropped. That is how a ConvTranspose runs.
    """

    target: View
    sources: tuple[View, ...]
    window: Window
    groups: int
    activation: Activation
    residual: View | None
    last: Activation
    upscale: Pair = (1, 1)
    crop: Pads = NO_PADS
    weights: int = 0  # where they start
    tile: tuple[int, ...] = ()  # empty leaves the choice to the library

    @property
    def parts(self) -> int:
        """The sets of filters: one for each group, or for each pixel that `upscale` makes."""
        return self.groups * self.upscale[0] * self.upscale[1]

    @property
    def depth(self) -> int:
        """The channels that one filter reads."""
        return sum(source.channels for source in self.sources) // self.groups


@dataclass(frozen=True)
class Depthwise:
    target: View
    source: View
    window: Window
    activation: Activation
    residual: View | None
    last: Activation
    weights: int = 0


@dataclass(frozen=True)
class Elementwise:
    """activation((source `operation` other) * scale + shift). The parts may be absent."""

    target: View
    source: View
    other: View | None
    operation: Operation
    broadcasts: bool  # `other` has one pixel for each image
    activation: Activation
    weights: int | None = None


@dataclass(frozen=True)
class Pool:
    target: View
    source: View
    window: Window
    reduction: Reduction
    pads_are_zeros: bool  # or else they are left out
    activation: Activation


@dataclass(frozen=True)
class GlobalPool:
    target: View
    source: View
    reduction: Reduction


@dataclass(frozen=True)
class Spp:
    """Centred max pools of stride 1 and rising odd sides, side by side in the target."""

    target: View
    source: View
    kernels: tuple[int, ...]


@dataclass(frozen=True)
class Resize:
    target: View
    source: View
    factors: Pair
    interpolation: Interpolation


@dataclass(frozen=True)
class Attention:
    """softmax(scale * queries . keys) . values, with the heads side by side in each pixel."""

    target: View
    queries: View
    keys: View
    values: View
    heads: int
    scale: float


@dataclass(frozen=True)
class Norm:
    """activation(each pixel's first `channels`, normalized, * gain + bias)."""

    target: View
    source: View
    channels: int
    centres: bool  # or else it divides by their root mean square
    epsilon: float
    activation: Activation
    weights: int = 0


@dataclass(frozen=True)
class Table:
    """The source `operation` a constant with a row for each pixel, such as position embeddings."""

    target: View
    source: View
    operation: Operation
    pixels: int
    is_column: bool  # a row is one pack, which serves for all of the pixel's
    weights: int = 0


@dataclass(frozen=True)
class Join:
    """The pixels of one source after those of the other, in rows of `width`."""

    target: View
    sources: tuple[View, ...]
    width: int


@dataclass(frozen=True)
class LoadTokens:
    """A half input [B, N, channels], or [B, N, heads, channels / heads], as N rows of one pixel."""

    target: View
    input: int
    channels: int


@dataclass(frozen=True)
class StoreTokens:
    """The way back. A whole buffer with no padding leaves at no cost."""

    source: View
    output: int
    channels: int
    heads: int | None

    @property
    def token_shape(self) -> tuple[int, ...]:
        return (self.heads, self.channels // self.heads) if self.heads else (self.channels,)


Stores = Store | StoreTokens
Step = (
    Load | LoadFrames | Store | Conv | Depthwise | Elementwise
    | Pool | GlobalPool | Spp | Resize | Attention
    | Norm | Table | Join | LoadTokens | StoreTokens
)  # fmt: skip


class Buffer(NamedTuple):
    """A batch of channels-last maps of halves. The steps that write it give it its size."""

    channels: int
    slot: int  # buffers of one slot use the same memory, one after the other


class Task(NamedTuple):
    stream: int
    step: Step
    name: str = ""  # for a profile


class Plan(NamedTuple):
    buffers: tuple[Buffer, ...]
    tasks: tuple[Task, ...]

    @property
    def steps(self) -> list[Step]:
        return [task.step for task in self.tasks]


def reads(step: Step) -> list[View]:
    """The first has the size that the step's own follows from."""
    fields = [value for name, value in vars(step).items() if name != "target"]
    joined = step.sources if isinstance(step, Conv | Join) else ()
    return [*joined, *(value for value in fields if isinstance(value, View))]


def writes(step: Step) -> View | None:
    return None if isinstance(step, Stores) else step.target
