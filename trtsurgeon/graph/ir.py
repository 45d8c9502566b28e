"""GraphSurgeon's nodes and tensors, each tied to the ONNX message that it came from.

GraphSurgeon keeps both ends of every edge in step. Its own importer and exporter drop metadata,
overloads and unused initializers, so `convert` takes their place.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
import onnx_graphsurgeon as gs

from trtsurgeon.errors import BadInput
from trtsurgeon.graph.external import read_inline
from trtsurgeon.graph.symbols import Dim, Symbols

Array = npt.NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[Dim, ...]
Signature = tuple[DType | None, Sequence[Dim | None] | None]


class Value(gs.Variable):  # type: ignore[misc]
    """A tensor. One with no name is an optional input or output that is left out."""

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    name: str
    dtype: DType | None
    shape: Shape | None

    def __init__(self, name: str, dtype: npt.DTypeLike | None = None, shape: Shape | None = None):
        super().__init__(name, None if dtype is None else np.dtype(dtype), shape)
        self.declared: onnx.ValueInfoProto | None = None
        self.initializer: onnx.TensorProto | None = None
        self.constant: Array | None = None  # its content, if that is fixed and not large
        self.lengths: Array | None = None  # its content as Dims, if it is part of a shape
        self.named_by_us = False
        self.stamp: object = None  # of its last analysis, if no node produces it

    def __bool__(self) -> bool:
        return bool(self.name)

    @property
    def producer(self) -> Node | None:
        return self.inputs[0] if self.inputs else None

    @property
    def consumers(self) -> list[Node]:
        """The nodes that read it, with a graph's sink if it is an output."""
        return list(dict.fromkeys(self.outputs))

    @property
    def stored(self) -> onnx.TensorProto | None:
        """The tensor in the file that this value is, as an initializer or a Constant node."""
        node = self.made_by("Constant")
        return node.attrs.get("value") if node else self.initializer

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        lengths = tuple(dim for dim in self.shape or () if isinstance(dim, int))
        return lengths if len(lengths) == self.rank else None

    @property
    def size(self) -> int | None:
        return None if self.static_shape is None else math.prod(self.static_shape)

    @property
    def is_float(self) -> bool:
        return self.dtype is not None and self.dtype.kind == "f"

    @property
    def scalar(self) -> Any:
        """The one number that a constant holds, or None."""
        return self.constant.item() if self.constant is not None and self.size == 1 else None

    def made_by(self, *ops: str) -> Node | None:
        node = self.producer
        return node if node is not None and node.is_op(*ops) else None


class Node(gs.Node):  # type: ignore[misc]
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    op: str
    name: str
    domain: str
    attrs: dict[str, Any]
    inputs: list[Value]
    outputs: list[Value]

    def __init__(
        self,
        graph: Graph,
        op: str,
        inputs: Iterable[Value] = (),
        outputs: Iterable[Value] = (),
        *,
        name: str = "",
        domain: str = "",
        attrs: dict[str, Any] | None = None,
        proto: onnx.NodeProto | None = None,
    ) -> None:
        super().__init__(op, name, attrs or {}, list(inputs), list(outputs), domain)
        self.graph = graph
        self.proto = proto  # None for the nodes that we add
        self.stamp: object = None  # of its last inference

    @property
    def kind(self) -> str:
        """The op type, qualified unless it is standard ONNX."""
        return self.op if self.domain in ("", "ai.onnx") else f"{self.domain}.{self.op}"

    def is_op(self, *kinds: str) -> bool:
        return self.kind in kinds

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def label(self) -> str:
        """How messages refer to it. Exporters may leave nodes unnamed, but not their outputs."""
        return self.name or next((value.name for value in self.outputs if value), self.op)

    def input(self, index: int) -> Value | None:
        return self.inputs[index] or None if index < len(self.inputs) else None

    def keep_inputs(self, count: int) -> None:
        while len(self.inputs) > count:  # GraphSurgeon's lists cannot delete a slice
            self.inputs.pop()

    def integers(self, name: str, index: int) -> list[int] | None:
        """A list that is an attribute in old opsets and an input in new ones.

        It is empty if left out, and None if it is only known at run time.
        """
        value = self.input(index)
        if value is None:
            return list(self.attrs.get(name, ()))
        return None if value.constant is None else value.constant.reshape(-1).tolist()

    @property
    def bodies(self) -> list[Graph]:
        return [value for value in self.attrs.values() if isinstance(value, Graph)]

    def walk(self) -> Iterator[Node]:
        """Itself, and every node of its subgraphs."""
        yield self
        for body in self.bodies:
            yield from body.walk()

    def reads(self) -> list[Value]:
        """Its inputs, and the outer values that its subgraphs use."""
        values = [value for value in self.inputs if value]
        for body in self.bodies:
            inner = {*body.inputs, *body.initializers}
            inner.update(value for node in body.nodes for value in node.outputs)
            used = (value for node in (*body.nodes, body.sink) for value in node.reads())
            values.extend(value for value in used if value not in inner)
        return list(dict.fromkeys(values))

    def rewire(self, old: Value, new: Value) -> None:
        """Read `new` in place of `old`, in subgraphs too."""
        for index, value in enumerate(self.inputs):
            if value is old:
                self.inputs[index] = new
        for body in self.bodies:
            for node in (*body.nodes, body.sink):
                node.rewire(old, new)


class Graph:
    """Nodes may be appended in any order; `tidy` sorts them and drops what is dead."""

    def __init__(self, model: Model, proto: onnx.GraphProto) -> None:
        self.model = model
        self.proto = proto
        self.nodes: list[Node] = []
        self.inputs: list[Value] = []
        self.initializers: list[Value] = []
        self.spare: set[Value] = set()  # initializers that nothing read in the file either
        self.sink = Node(self, "Output", domain="sink")  # makes outputs ordinary uses

    @property
    def outputs(self) -> list[Value]:
        return self.sink.inputs

    @property
    def fed_inputs(self) -> list[Value]:
        return [value for value in self.inputs if value.initializer is None]

    def add_input(self, stem: str, dtype: npt.DTypeLike, shape: Shape = ()) -> Value:
        self.inputs.append(Value(self.model.new_name(stem), dtype, shape))
        return self.inputs[-1]

    def walk(self) -> Iterator[Node]:
        """Every node, those of subgraphs included. Nodes added meanwhile are not visited."""
        for node in list(self.nodes):
            yield from node.walk()

    def tidy(self) -> None:
        for node in self.nodes:
            for body in node.bodies:
                body.tidy()
        if not self._is_tidy():
            live = set(self._in_order([self.sink]))
            for node in self.nodes:
                if node not in live:
                    _disconnect(node)
            self.nodes = self._in_order(node for node in self.nodes if node in live)
        self.initializers = [
            value
            for value in self.initializers
            if value.outputs or value in self.spare or value in self.inputs
        ]

    def _is_tidy(self) -> bool:
        """Most calls find it so, and this takes a fifth of the time of sorting."""
        needed = set(self.outputs)
        for node in reversed(self.nodes):
            if needed.isdisjoint(node.outputs):
                return False
            needed.difference_update(node.outputs)
            needed.update(node.reads() if node.bodies else filter(None, node.inputs))
        return not any(value.producer and value.producer.graph is self for value in needed)

    def _in_order(self, roots: Iterable[Node]) -> list[Node]:
        """The roots and what they need in this graph, producers first."""
        done: dict[Node, None] = {}
        entered: set[Node] = set()
        stack = [(node, False) for node in reversed(list(roots))]
        while stack:
            node, inputs_done = stack.pop()
            if inputs_done:
                done[node] = None
            elif node not in done:
                if node in entered:
                    raise BadInput(
                        f"The graph has a cycle through node '{node.label}'. Export it again."
                    )
                entered.add(node)
                stack.append((node, True))
                producers = (value.producer for value in reversed(node.reads()))
                stack.extend((p, False) for p in producers if p is not None and p.graph is self)
        return list(done)


def _disconnect(node: Node) -> None:
    node.inputs.clear()
    for body in node.bodies:
        for inner in (*body.nodes, body.sink):
            _disconnect(inner)


class Model:
    def __init__(self, proto: onnx.ModelProto, folder: Path) -> None:
        self.proto = proto
        self.folder = folder  # where its external data lies
        self.graph = Graph(self, proto.graph)
        self.opsets = {
            "" if entry.domain == "ai.onnx" else entry.domain: entry.version
            for entry in proto.opset_import
        }
        self.metadata = {entry.key: entry.value for entry in proto.metadata_props}
        self.names: set[str] = set()
        self.symbols = Symbols(lambda: self.new_name("?"))
        # Output types of nodes that are not standard ONNX; None where it does not know them.
        self.infer_custom: Callable[[Node], Sequence[Signature] | None] = lambda node: None
        self.constant_bytes = 0  # of the contents that the last analysis has at hand
        self._serials: dict[str, Iterator[int]] = {}

    @property
    def opset(self) -> int:
        return self.opsets[""]

    def new_name(self, stem: str) -> str:
        serials = self._serials.setdefault(stem, itertools.count())
        name = next(name for n in serials if (name := f"{stem}_{n}") not in self.names)
        self.names.add(name)
        return name

    def read(self, tensor: onnx.TensorProto) -> Array:
        """A stored tensor's content, leaving external data external."""
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            tensor = read_inline(tensor, self.folder)
        try:
            return onnx.numpy_helper.to_array(tensor)
        except (ValueError, TypeError, KeyError) as error:
            raise BadInput(
                f"The data of tensor '{tensor.name}' does not fit its type and shape ({error}). "
                "Export the model again."
            ) from error

    def content(self, value: Value) -> Array | None:
        """A constant's content, however large."""
        if value.constant is not None or value.stored is None or value in self.graph.inputs:
            return value.constant
        return self.read(value.stored)
