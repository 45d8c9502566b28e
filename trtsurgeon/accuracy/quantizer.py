"""A float model, from which Q/DQ models are made with more or fewer layers in INT8."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import onnx

from trtsurgeon import ops
from trtsurgeon.accuracy.calibration import Batches, take_ranges
from trtsurgeon.accuracy.pairs import OPSET, Ranges, insert_pairs
from trtsurgeon.accuracy.placement import Placement, before_float_gelu, place, survey
from trtsurgeon.accuracy.sensitivity import measure_sensitivity
from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Model, Node, Tensors
from trtsurgeon.graph.evaluate import moved_inputs
from trtsurgeon.graph.quantization import LAYERS, quantized_nodes
from trtsurgeon.graph.raising import opset_of, raised
from trtsurgeon.lowering.precision.half import is_named

KEPT = "is named by --keep-float"


class Quantizer:
    """Layers go by their places among the graph's nodes, which hold for every copy of it."""

    def __init__(
        self,
        proto: onnx.ModelProto,
        path: Path,
        keep_float: Sequence[str] = (),
        quantize_stem: bool = False,
    ) -> None:
        self._proto, self._path = proto, path
        model = self.open()
        _refuse_what_is_not_plain(model, path)
        if opset_of(proto) < OPSET:
            self._proto = raised(proto, OPSET)
            model = self.open()
        self._nodes = model.graph.nodes
        kept = _named(model, keep_float)
        found = survey(model.graph, quantize_stem)
        self._kept = self._places(kept)
        self._head = self._places(found.head)
        unsafe = before_float_gelu(set(found.candidates) - kept)
        self.layers = self._places(set(found.candidates) - kept - unsafe)
        reasons = found.left | {node: KEPT for node in found.candidates if node in kept}
        reasons |= dict.fromkeys(unsafe, "has a GELU that is read in float")
        self.left = [(node.label, reasons[node]) for node in model.graph.walk() if node in reasons]
        self._ranges: Ranges = {}
        if not self.layers:
            raise _nothing_to_quantize(path, [reason for _, reason in self.left])

    def open(self) -> Model:
        """A new copy of the float model."""
        model = ops.open_model(self._proto, self._path.parent, inline=LAYERS)
        model.graph.tidy()
        return model

    def label(self, layer: int) -> str:
        return self._nodes[layer].label

    def calibrate(self, batches: Batches, method: str) -> None:
        model = self.open()
        placement = self._place(model)
        model.graph.outputs.clear()  # what follows them need not run
        model.graph.outputs.extend(placement.sources)
        # With fewer layers in INT8, what a join gives can need a range of its own.
        joins = [([v.name for v in moved_inputs(n)], n.outputs) for n in placement.joins[::-1]]
        ranges = take_ranges(model, batches, method)
        for inputs, outputs in joins:
            ranges |= {value.name: max(ranges[name] for name in inputs) for value in outputs}
        self._ranges = ranges

    def sensitivity(self, feeds: Sequence[Tensors]) -> dict[int, float]:
        """The most sensitive layer first."""
        model = self.open()
        head = [model.graph.nodes[index] for index in self._head]
        shares = measure_sensitivity(model, self._place(model), head, self._ranges, feeds)
        return dict(sorted(zip(self.layers, shares, strict=True), key=lambda item: -item[1]))

    def with_dependents(self, without: Collection[int]) -> list[int]:
        """These layers, and those that can only be INT8 if these are."""
        rest = [self._nodes[index] for index in self.layers if index not in without]
        return [*without, *self._places(before_float_gelu(rest))]

    def quantized(self, without: Collection[int] = ()) -> Model:
        model = self.open()
        insert_pairs(model.graph, self._place(model, self.with_dependents(without)), self._ranges)
        return model

    def _place(self, model: Model, without: Collection[int] = ()) -> Placement:
        nodes = model.graph.nodes
        kept = {nodes[index] for index in (*self._kept, *without)}
        return place(model.graph, {nodes[index] for index in self.layers}, kept)

    def _places(self, nodes: Collection[Node]) -> list[int]:
        return [index for index, node in enumerate(self._nodes) if node in nodes]


def _refuse_what_is_not_plain(model: Model, path: Path) -> None:
    if ops.plugin_nodes(model):
        raise BadInput(
            f"{path} has been through `replace`, and `quantize` comes first. Quantize the original "
            "model, then run `trtsurgeon replace` on the result."
        )
    for node in quantized_nodes(model.graph):
        raise BadInput.of(
            f"{path} is quantized already: node '{node.label}' is a {node.op}.",
            "Name the float model, or go on with `trtsurgeon replace`.",
            [node.label],
        )


def _named(model: Model, patterns: Sequence[str]) -> set[Node]:
    for pattern in patterns:
        if not any(is_named(node, [pattern]) for node in model.graph.walk()):
            raise BadInput(
                f"--keep-float {pattern!r} matches no node. It takes names with * and ?."
            )
    return {node for node in model.graph.walk() if is_named(node, patterns)}


def fewest_that_hold(holds: Callable[[int], bool], most: int) -> int | None:
    """A count up to `most` that holds, where one fewer does not. None if `most` does not either.

    Each try takes a pass over the data, and few layers usually do, so it doubles and then halves.
    """
    failed, count = -1, 0
    while not holds(count):
        if count == most:
            return None
        failed, count = count, min(max(2 * count, 1), most)
    return bisect_left(range(count), True, failed + 1, key=holds)


def _nothing_to_quantize(path: Path, reasons: Sequence[str]) -> BadInput:
    if not reasons:
        return BadInput(
            f"{path} has nothing to quantize: no convolution, and no MatMul or Gemm with weights. "
            "Build it as it is, with --fp16."
        )
    counts = "; ".join(f"{reason} ({count})" for reason, count in Counter(reasons).items())
    cure = "Build it as it is, with --fp16."
    if KEPT in reasons:
        cure = "Narrow the patterns of --keep-float."
    elif any("FP32" in reason for reason in reasons):
        cure = "Export it in FP32, and leave half to `build --fp16`."
    return BadInput(f"{path} has nothing to quantize. Each layer stays float: {counts}. {cure}")
