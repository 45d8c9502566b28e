"""What a rule is, and what it reports."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

from trtsurgeon.graph import Builder, Node, Value
from trtsurgeon.graph.quantization import in_int8_region
from trtsurgeon.ops.base import FLOAT_TYPES


@dataclass(frozen=True)
class Policy:
    kinds: frozenset[str]
    everything: bool  # also where TensorRT's own layer is faster


@dataclass(frozen=True)
class Replaced:
    kind: str
    op: str  # what took their place
    nodes: tuple[str, ...]
    caveat: str | None = None  # how the results can differ from those of the nodes


@dataclass(frozen=True)
class Kept:
    kind: str
    node: str
    reason: str


@dataclass
class Report:
    replaced: list[Replaced] = field(default_factory=list)
    kept: list[Kept] = field(default_factory=list)


class Refusal(Exception):
    """The nodes are what a rule looks for, but it cannot show that replacing them is right."""

    def __init__(self, reason: str, culprit: Node | None = None) -> None:
        super().__init__(f"{reason} (node '{culprit.label}')" if culprit else reason)


class Rule(ABC):
    """An instance is one match, and holds what `match` read from the graph."""

    kind: ClassVar[str]
    anchors: ClassVar[tuple[str, ...]]  # the ops at which matching starts

    nodes: list[Node]  # what the rewrite stands in for
    near_miss: tuple[Node, str] | None = None  # a node that it could not take in, and why
    caveat: str | None = None

    @classmethod
    @abstractmethod
    def match(cls, node: Node, policy: Policy) -> Rule | None:
        """None if this is something else. Raises Refusal, and never edits the graph."""

    @abstractmethod
    def rewrite(self, b: Builder) -> str:
        """Edit the graph, and name what took the nodes' place."""


def require_floats(value: Value) -> None:
    if value.dtype is None or value.dtype not in FLOAT_TYPES:
        found = "not declared" if value.dtype is None else value.dtype
        raise Refusal(f"the plugins take float32 and float16, and its input type is {found}")


def require_no_int8(node: Node) -> None:
    if in_int8_region(node):
        raise Refusal("it lies between quantized layers, where TensorRT runs it in INT8")


def require_opset(node: Node) -> None:
    """The definitions of most ops beyond the four basic ones need Range, Unique or the like."""
    if node.graph.model.opset < 11:
        raise Refusal("replacing it needs opset 11 or later")
