"""A network as the chain sees it: layers that write maps, and read any choice of their channels.

A Split, a Concat or a shuffle is no layer. It only changes which channels the next one reads.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from trtsurgeon.graph import Array, Node, Value
from trtsurgeon.graph.quantization import LAYERS
from trtsurgeon.ops.chain import steps
from trtsurgeon.ops.chain.steps import IDENTITY, Activation, Pair, Window


@dataclass(eq=False)
class Map:
    count: int  # of channels
    value: Value | None = None  # the tensor that it is in the graph, if there is one

    @property
    def whole(self) -> Channels:
        return tuple(Channel(self, index) for index in range(self.count))


class Channel(NamedTuple):
    map: Map
    place: int
    upsampling: int = 1  # each pixel is read as a square of this side


Channels = tuple[Channel, ...]


def maps_of(channels: Channels) -> list[Map]:
    return list(dict.fromkeys(channel.map for channel in channels))


@dataclass
class Conv:
    """last(activation(convolution) + residual), where a second input is the residual."""

    filters: Array  # as ONNX has them, in FP32
    bias: Array
    window: Window
    groups: int = 1
    output_padding: Pair | None = None  # None unless it is a ConvTranspose
    activation: Activation = IDENTITY
    last: Activation = IDENTITY

    @property
    def is_dense(self) -> bool:
        """Whether each filter reads every channel, so that their order is free."""
        return self.groups == 1

    @property
    def filter_axis(self) -> int:
        return 0 if self.output_padding is None else 1


@dataclass
class Elementwise:
    """activation((first input `operation` second) * scale + shift). The parts may be absent."""

    operation: steps.Operation = steps.Operation.ADD
    broadcasts: bool = False  # the second input has one pixel
    scale_and_shift: tuple[Array, Array] | None = None
    activation: Activation = IDENTITY


@dataclass
class Pool:
    window: Window
    reduction: steps.Reduction
    pads_are_zeros: bool = False
    activation: Activation = IDENTITY

    @classmethod
    def centred_max(cls, side: int) -> Pool:
        """With an odd side it keeps the size, as the pools of an SPP do."""
        return cls(Window((side, side), pads=(side // 2,) * 4), steps.Reduction.MAX)


@dataclass
class GlobalPool:
    reduction: steps.Reduction


@dataclass
class Spp:
    kernels: tuple[int, ...]


@dataclass
class Resize:
    factors: Pair
    interpolation: steps.Interpolation


@dataclass
class Attention:
    """Its inputs are the queries, the keys and the values."""

    heads: int
    scale: float


@dataclass
class Norm:
    """activation(each pixel, normalized, * scale + shift)."""

    centres: bool
    epsilon: float
    scale_and_shift: tuple[Array, Array]
    activation: Activation = IDENTITY


@dataclass
class Table:
    operation: steps.Operation
    rows: Array  # one for each pixel, of one number or of one for each channel


@dataclass
class Join:
    """The pixels of one input after those of the other, in rows of `width`."""

    width: int


Op = Conv | Elementwise | Pool | GlobalPool | Spp | Resize | Attention | Norm | Table | Join
Reading = tuple[Op, list[Channels]]


@dataclass(eq=False)
class Layer:
    op: Op
    inputs: list[Channels]
    output: Map
    node: Node  # that it is named after
    folded: list[Node] = field(default_factory=list)  # the convolutions that it took in

    @property
    def sources(self) -> list[Map]:
        return list(dict.fromkeys(each for channels in self.inputs for each in maps_of(channels)))

    @property
    def is_conv_or_dense(self) -> bool:
        """Of the model, as a convolution that only pads the heads of an attention is not."""
        return self.node.is_op(*LAYERS)

    def takes_any_order(self, index: int) -> bool:
        """Whether the channels of this input may lie anywhere."""
        return index == 0 and isinstance(self.op, Conv) and self.op.is_dense
