"""What can be known of each value without running the model: type, shape and content.

It works a node at a time, so that passes can keep it current as they edit. ONNX supplies the rule
for each op; this adds symbols for unknown lengths and follows them through shape arithmetic.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx

from trtsurgeon.graph.convert import numpy_type, read_type
from trtsurgeon.graph.curves import followed_lengths
from trtsurgeon.graph.evaluate import EXACT, evaluate
from trtsurgeon.graph.freshness import Stamp, is_fresh
from trtsurgeon.graph.ir import Array, DType, Graph, Model, Node, Signature, Value
from trtsurgeon.graph.lengths import (
    LONGEST_SHAPE,
    computed_lengths,
    set_lengths,
)
from trtsurgeon.graph.schemas import from_schema
from trtsurgeon.graph.symbolic_shapes import symbolic_shape
from trtsurgeon.graph.symbols import Dim
from trtsurgeon.graph.trips import trip_count

_LARGEST_READ = 1 << 14  # larger stored tensors are weights, which nothing here needs to see
_LARGEST_COMPUTED = 1 << 21  # room for a detector's anchors
_ROOM_FOR_CONSTANTS = 512 << 20  # past that many bytes, only shapes and scalars are followed
_MOST_AXES = 32  # numpy's limit
_GROWING = ("Range", "Expand", "Tile", "ConstantOfShape", "Pad", "Constant", "OneHot")


def freeze_defaults(graph: Graph) -> None:
    """Inputs that have an initializer become constants, so that shapes can follow from them."""
    graph.model.proto.ir_version = max(graph.model.proto.ir_version, 4)
    if graph.inputs != graph.fed_inputs:
        graph.inputs = graph.fed_inputs
        analyse(graph)


def analyse(graph: Graph) -> None:
    """After the first time, it redoes only the nodes that changed, and those that they affect."""
    model = graph.model
    graph.tidy()
    is_main = graph is model.graph
    if is_main:
        model.constant_bytes = 0
    named: set[Dim | None] = set()
    for value in graph.inputs:
        dtype, shape = _declared(value)
        if shape and not is_main:
            shape = [None] * len(shape)  # a loop's state may change, whatever the body declares
        elif shape:
            # People give height and width one name, such as "dynamic", and do not mean a square.
            shape = [
                None if isinstance(dim, str) and (dim in shape[:i] or dim in named) else dim
                for i, dim in enumerate(shape)
            ]
            model.names.update(dim for dim in shape if isinstance(dim, str))
            if not model.symbols.trusts_names:
                named.update(shape)
        if not Stamp.of_value(value, shape).matches(value.stamp):
            _assign(model, value, dtype, shape)
            value.stamp = Stamp.of_value(value, shape)
    overridable = set(graph.inputs) if model.proto.ir_version >= 4 else set()
    for value in graph.initializers:
        if value in overridable:
            continue
        if Stamp.of_value(value).matches(value.stamp):
            _count_constants(model, [value])
        else:
            _assign_stored(model, value)
            value.stamp = Stamp.of_value(value)
    for node in graph.nodes:
        if is_fresh(node):
            _count_constants(model, node.outputs)
        else:
            infer(node)


def _count_constants(model: Model, values: Sequence[Value]) -> None:
    model.constant_bytes += sum(v.constant.nbytes for v in values if v.constant is not None)


def distrust_names(model: Model) -> None:
    """From here on, two lengths are equal only where the nodes make them so.

    Exporters give lengths that differ one name, such as "?", and runtimes do not hold them to it.
    """
    model.symbols.trusts_names = False
    custom = (v for n in model.graph.walk() if not onnx.defs.has(n.kind) for v in n.outputs)
    declared = (_declared(value)[1] or () for value in (*model.graph.inputs, *custom))
    names = [dim for shape in declared for dim in shape if isinstance(dim, str)]
    if len(set(names)) < len(names):
        analyse(model.graph)


def infer(node: Node) -> None:
    _infer(node)
    node.stamp = Stamp.of_node(node)


def _infer(node: Node) -> None:
    model = node.graph.model
    if node.outputs and node.output.stored is not None:
        _assign_stored(model, node.output)
        return
    for body in node.bodies:
        analyse(body)
    signatures = list(_signatures(node) or ())
    for index, value in enumerate(node.outputs):
        dtype, shape = signatures[index] if index < len(signatures) else (None, None)
        declared_type, declared_shape = _declared(value)
        if shape is None and declared_shape is not None:
            # Exporters declare what they traced, so only custom ops are taken at their word.
            shape = declared_shape if not onnx.defs.has(node.kind) else [None] * len(declared_shape)
            if not model.symbols.trusts_names:
                shape = [dim if isinstance(dim, int) else None for dim in shape]
        _assign(model, value, declared_type if dtype is None else dtype, shape)
    _infer_content(node)


def _declared(value: Value) -> Signature:
    return (None, None) if value.declared is None else read_type(value.declared.type)


def _assign(
    model: Model, value: Value, dtype: DType | None, shape: Sequence[Dim | None] | None
) -> None:
    value.dtype = dtype
    value.constant = value.lengths = None
    value.shape = None
    if shape is not None and len(shape) <= _MOST_AXES:
        value.shape = tuple(_length_or_symbol(model, dim) for dim in shape)


def _length_or_symbol(model: Model, dim: Dim | None) -> Dim:
    if dim is None or (isinstance(dim, int) and not 0 <= dim < 2**63):
        return model.symbols.fresh()
    return dim


def _keep_constant(model: Model, value: Value, content: Array) -> None:
    value.constant, value.shape = content.astype(value.dtype, copy=False), content.shape
    model.constant_bytes += content.nbytes


def _may_keep(model: Model, value: Value, largest: int) -> bool:
    is_numeric = value.dtype is not None and value.dtype.kind in "biuf"
    has_room = model.constant_bytes < _ROOM_FOR_CONSTANTS
    return (
        is_numeric
        and value.size is not None
        and value.size <= (largest if has_room else LONGEST_SHAPE)
    )


def _assign_stored(model: Model, value: Value) -> None:
    tensor = value.stored
    assert tensor is not None
    _assign(model, value, numpy_type(tensor.data_type), tensor.dims)
    if _may_keep(model, value, (value.size or 0) if _is_computed_by_us(value) else _LARGEST_READ):
        _keep_constant(model, value, model.read(tensor))


def _is_computed_by_us(value: Value) -> bool:
    return value.producer is not None and value.producer.proto is None


def _signatures(node: Node) -> Sequence[Signature] | None:
    if node.kind != node.op or not onnx.defs.has(node.op):
        return node.graph.model.infer_custom(node)
    if node.is_op("If") and len(node.bodies) == 2:
        return [
            _either(a, b) for a, b in zip(*(body.outputs for body in node.bodies), strict=False)
        ]
    if node.is_op("Loop") and node.bodies:
        return _loop_signatures(node, node.bodies[0])
    if node.bodies:
        return None
    signatures = from_schema(node)
    has_shape = signatures and signatures[0][1] is not None
    if not has_shape and node.is_op("Resize") and (source := node.input(0)):
        # ONNX gives up on sizes that are not constant.
        signatures = [(source.dtype, source.shape and [None] * len(source.shape))]
    shape = symbolic_shape(node, signatures[0][1]) if signatures else None
    return signatures if shape is None else [(dtype, shape) for dtype, _ in signatures or ()]


def _loop_signatures(loop: Node, body: Graph) -> list[Signature]:
    results, trips = body.outputs[1:], trip_count(loop)
    signatures: list[Signature] = [(value.dtype, None) for value in results]
    for index, value in list(enumerate(results))[len(loop.inputs) - 2 :]:  # those that are stacked
        if value.shape is not None:
            fixed = (dim if isinstance(dim, int) else None for dim in value.shape)
            signatures[index] = (value.dtype, [trips, *fixed])
    return signatures


def _either(a: Value, b: Value) -> Signature:
    if a.shape is None or b.shape is None or a.rank != b.rank:
        return a.dtype, None
    return a.dtype, [x if x == y else None for x, y in zip(a.shape, b.shape, strict=True)]


def _infer_content(node: Node) -> None:
    if not node.outputs or any(value.dtype is None for value in node.outputs):
        return
    source = node.input(0)
    if node.is_op("Shape") and source is not None and source.shape is not None:
        dims = source.shape[node.attrs.get("start", 0) : node.attrs.get("end")]
        set_lengths(node.output, np.array(dims, dtype=object))
    elif node.is_op("Size") and source is not None and source.size is not None:
        set_lengths(node.output, np.array(source.size, dtype=object))
    elif node.kind in EXACT and all(v.constant is not None for v in node.inputs if v):
        model = node.graph.model
        fits = all(_may_keep(model, value, _LARGEST_COMPUTED) for value in node.outputs)
        if fits or _has_tiny_result(node):
            for value, content in zip(node.outputs, evaluate(node) or (), strict=False):
                _keep_constant(model, value, content)
    else:
        reads_lengths = any(value.lengths is not None for value in node.inputs)
        results = computed_lengths(node) if reads_lengths else None
        if results is None and (followed := followed_lengths(node)) is not None:
            results = [followed]
        for value, lengths in zip(node.outputs, results or (), strict=False):
            set_lengths(value, lengths)


def _has_tiny_result(node: Node) -> bool:
    """Whether it is safe to evaluate a node whose output shape ONNX does not infer."""
    return not node.is_op(*_GROWING) and all(
        value.size is not None and value.size <= LONGEST_SHAPE for value in node.inputs if value
    )
