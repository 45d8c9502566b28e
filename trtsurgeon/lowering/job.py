"""What each pass of a lowering is given, and what it can report."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Model, Node, Value
from trtsurgeon.lowering.target import Target
from trtsurgeon.runtime.build_settings import BuildSettings

Kind = Literal["input", "unsupported", "data-dependent", "topk", "fp16"]


@dataclass(frozen=True)
class Obstacle:
    kind: Kind
    effect: Literal["stops", "slows", "corrupts"]
    node: str | None  # an input's name for the kind "input"; None for the model as a whole
    problem: str
    cure: str


@dataclass(frozen=True)
class HalfReport:
    nodes: tuple[str, ...]  # that went to half
    too_large: tuple[str, ...]  # that stay FP32 because their weights do not fit


@dataclass
class Job:
    model: Model  # passes change it in place
    settings: BuildSettings
    target: Target
    obstacles: list[Obstacle] = field(default_factory=list)
    half: HalfReport | None = None
    # The nodes that TensorRT 8 may fuse in half, each with its region's number of borders.
    half_regions: dict[str, int] = field(default_factory=dict)
    unrounded: dict[Value, Value] = field(default_factory=dict)  # the FP32 weights of half ones
    merged: Counter[Node] = field(default_factory=Counter)  # the convolutions that each took in
    chained: list[Node] = field(default_factory=list)  # the convolutions and dense layers in chains
    chain_ends: list[str] = field(default_factory=list)  # the nodes whose results leave a chain
    byte_inputs: list[str] = field(default_factory=list)  # uint8, and now declared int8

    @property
    def makes_chains(self) -> bool:
        return self.settings.fp16 and self.settings.plan == "chain"

    @property
    def chained_convolutions(self) -> int:
        """Of the model's own."""
        return sum(
            1 + self.merged[node] for node in self.chained if node.is_op("Conv", "ConvTranspose")
        )

    def refuse(self, node: str, problem: str, cure: str, kind: Kind = "unsupported") -> None:
        """Later passes still run, so that `inspect` can list all that is wrong."""
        self.obstacles.append(Obstacle(kind, "stops", node, problem, cure))

    def raise_refusal(self) -> None:
        """One error for the first obstacle that stops the build, and for all like it."""
        stops = [obstacle for obstacle in self.obstacles if obstacle.effect == "stops"]
        if not stops:
            return
        first = stops[0]
        nodes = [o.node for o in stops if o.node and o.problem == first.problem]
        place = f"node '{first.node}'" + (f" and {len(nodes) - 1} more" if nodes[1:] else "")
        cause = f"{self.target.title} cannot build {place}. {first.problem}"
        raise BadInput.of(cause, first.cure, nodes)
