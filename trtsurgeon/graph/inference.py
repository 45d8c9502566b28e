"""What can be known of each value without running the model: type, shape and content.

It works a node at a time, so that passes can keep it current as they edit. ONNX supplies the rule
for each op; this adds symbols for unknown lengths and follows them through shape arithmetic.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trtsurgeon.graph.convert import element_type, numpy_type, read_type, write_node
from trtsurgeon.graph.curves import followed_lengths
from trtsurgeon.graph.evaluate import EXACT, evaluate
from trtsurgeon.graph.freshness import Stamp, is_fresh
from trtsurgeon.graph.ir import Array, DType, Graph, Model, Node, Shape, Signature, Value
from trtsurgeon.graph.lengths import (
    LONGEST_SHAPE,
    computed_lengths,
    lengths_of,
    set_lengths,
    shape_from_operand,
    single_length,
)
from trtsurgeon.graph.matching import FAR_END, origin, slice_ranges
from trtsurgeon.graph.memo import Memo, array_key
from trtsurgeon.graph.symbols import Dim, Symbols
from trtsurgeon.graph.trips import trip_count

_LARGEST_READ = 1 << 14  # larger stored tensors are weights, which nothing here needs to see
_LARGEST_COMPUTED = 1 << 21  # room for a detector's anchors
_ROOM_FOR_CONSTANTS = 512 << 20  # past that many bytes, only shapes and scalars are followed
_MOST_AXES = 32  # numpy's limit
_GROWING = ("Range", "Expand", "Tile", "ConstantOfShape", "Pad", "Constant", "OneHot")
_BROADCASTING = (
    *("Add", "Sub", "Mul", "Div", "Mod", "Pow", "Min", "Max", "And", "Or", "Xor", "Where"),
    *("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"),
)
_POOLS = ("MaxPool", "AveragePool", "LpPool")
_POOLS_ROUND_AS_RUNTIMES_DO = 22  # from this opset on
_SCHEMA_ANSWERS: Memo[list[Signature] | None] = Memo()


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
    signatures = _from_schema(node)
    has_shape = signatures and signatures[0][1] is not None
    if not has_shape and node.is_op("Resize") and (source := node.input(0)):
        # ONNX gives up on sizes that are not constant.
        signatures = [(source.dtype, source.shape and [None] * len(source.shape))]
    shape = _symbolic_shape(node, signatures[0][1]) if signatures else None
    return signatures if shape is None else [(dtype, shape) for dtype, _ in signatures or ()]


def _symbolic_shape(
    node: Node, inferred: Sequence[Dim | None] | None
) -> Sequence[Dim | None] | None:
    """The output shape of the ops where ONNX loses track of a symbol."""
    symbols = node.graph.model.symbols
    if node.is_op("Reshape", "Expand", "Tile", "ConstantOfShape"):
        return shape_from_operand(node)
    if node.is_op("Range") and node.inputs[0].scalar == 0 and node.inputs[2].scalar == 1:
        limit = single_length(node.inputs[1])
        return [limit] if isinstance(limit, str) and not symbols.may_be_negative(limit) else None
    shapes = [value.shape or () for value in node.inputs]
    if node.is_op(*_BROADCASTING) and inferred and None in inferred:
        return [
            _met(symbols, [shape[axis] for shape in shapes if len(shape) >= -axis])
            if dim is None
            else dim
            for axis, dim in enumerate(inferred, -len(inferred))
        ]
    if not shapes or not shapes[0]:
        return None
    if node.is_op("NonZero"):
        return [len(shapes[0]), symbols.count_of(origin(node.inputs[0]))]
    if node.is_op("Slice"):
        return _sliced(node, shapes[0], inferred)
    if (
        node.is_op("Resize")
        and inferred
        and len(inferred) == len(shapes[0])
        and "axes" not in node.attrs
    ):
        target = node.inputs[-1]
        if target.is_float and target.constant is not None and target.size == len(inferred):
            return [
                old if scale == 1 else new
                for old, new, scale in zip(shapes[0], inferred, target.constant, strict=True)
            ]
        sizes = lengths_of(target)
        return None if sizes is None or target.size != len(inferred) else sizes.tolist()
    if node.is_op("TopK") and isinstance(k := single_length(node.inputs[-1]), str):
        axis = node.attrs.get("axis", -1) % len(shapes[0])
        return [*shapes[0][:axis], k, *shapes[0][axis + 1 :]]
    if node.is_op("Concat") and inferred and all(len(shape) == len(inferred) for shape in shapes):
        axis = node.attrs["axis"] % len(inferred)
        return [*inferred[:axis], symbols.total(s[axis] for s in shapes), *inferred[axis + 1 :]]
    return None


def _met(symbols: Symbols, dims: Sequence[Dim]) -> Dim | None:
    names = [dim for dim in dims if isinstance(dim, str)]
    return symbols.broadcast(names) if names and set(dims) <= {1, *names} else None


def _sliced(node: Node, source: Shape, inferred: Sequence[Dim | None] | None) -> list[Dim | None]:
    symbols = node.graph.model.symbols
    if inferred is not None and len(inferred) == len(source) and None not in inferred:
        return list(inferred)
    axes = node.integers("axes", 3)
    if axes == [] and node.inputs[1].size is not None:
        axes = list(range(node.inputs[1].size))
    if not axes:
        return [None] * len(source)
    shape: list[Dim | None] = list(source)
    ranges: dict[int, tuple[Any, Any, int]] = dict(slice_ranges(node) or {})
    steps = node.integers("steps", 4)
    starts, ends = (lengths_of(v) if (v := node.input(i)) else None for i in (1, 2))
    if not ranges and starts is not None and ends is not None and steps is not None:
        bounds = zip(starts.flat, ends.flat, steps or [1] * len(axes), strict=False)
        ranges = dict(zip((axis % len(source) for axis in axes), bounds, strict=False))
    for axis in (axis % len(source) for axis in axes):
        length, shape[axis] = source[axis], None
        if axis in ranges:
            start, end, step = ranges[axis]
            if isinstance(start, str) or isinstance(end, str):
                shape[axis] = _span(symbols, length, start, end) if step == 1 else None
            elif isinstance(length, int) and step:
                shape[axis] = len(range(length)[start:end:step])
            elif start == 0 and step == 1 and end >= 0:
                shape[axis] = length if end >= FAR_END else symbols.capped(length, end)
    return shape


def _span(symbols: Symbols, length: Dim, start: Dim, end: Dim) -> Dim | None:
    part = symbols.between(length, start, end)
    return symbols.smaller(length, end) if part is None and start == 0 else part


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


def _from_schema(node: Node) -> list[Signature] | None:
    inputs = tuple(map(_known_of, node.inputs))
    signatures = _SCHEMA_ANSWERS.ask(node, inputs, lambda: _work_out_from_schema(node))
    return signatures and [(dtype, shape and list(shape)) for dtype, shape in signatures]


def _known_of(value: Value) -> Hashable:
    content = _small_content(value)
    # numpy takes None for float64.
    return value.dtype is None, value.dtype, value.shape, content is not None and array_key(content)


def _small_content(value: Value) -> Array | None:
    content = value.constant
    return content if content is not None and content.size <= LONGEST_SHAPE else None


def _work_out_from_schema(node: Node) -> list[Signature] | None:
    opset = node.graph.model.opset
    if node.is_op(*_POOLS):
        opset = max(opset, _POOLS_ROUND_AS_RUNTIMES_DO)
    inputs = [value for value in node.inputs if value]
    if any(value.dtype is None for value in inputs):
        return [(numpy_type(node.attrs.get("to", 0)), None)] if node.is_op("Cast") else None
    data = {
        value.name: numpy_helper.from_array(content)
        for value in inputs
        if (content := _small_content(value)) is not None
    }
    inferred = _ask_onnx(node, opset, {value: value.shape for value in inputs}, data)
    if inferred is None:  # it rejects some shapes that runtimes take, such as TopK of nothing
        inferred = _ask_onnx(node, opset, dict.fromkeys(inputs), {})
    if inferred is None:
        return None
    signatures = [read_type(inferred.get(value.name, onnx.TypeProto())) for value in node.outputs]
    is_dilated = node.is_op(*_POOLS) and any(step != 1 for step in node.attrs.get("dilations", ()))
    if node.attrs.get("auto_pad", "NOTSET") != "NOTSET" and (
        is_dilated or node.attrs.get("ceil_mode")
    ):
        # Here onnxruntime's lengths differ from ONNX's.
        return [(t, s and [*s[:2], *[None] * (len(s) - 2)]) for t, s in signatures]
    return signatures


def _ask_onnx(
    node: Node, opset: int, shapes: dict[Value, Shape | None], data: dict[str, onnx.TensorProto]
) -> dict[str, onnx.TypeProto] | None:
    types = {
        value.name: helper.make_tensor_type_proto(element_type(value.dtype), shape)
        for value, shape in shapes.items()
    }
    try:
        schema = onnx.defs.get_schema(node.op, opset)
        if not schema.has_type_and_shape_inference_function:  # early GreaterOrEqual, for one
            schema = onnx.defs.get_schema(node.op)
        return onnx.shape_inference.infer_node_outputs(
            schema,
            write_node(node, onnx.NodeProto()),
            {**types, "": onnx.TypeProto()},
            data,
            opset_imports=[helper.make_opsetid("", opset)],
        )
    except Exception:  # the runtime will say what is wrong with the node; here it is just unknown
        return None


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
