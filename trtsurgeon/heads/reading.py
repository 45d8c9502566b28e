"""Reading a model's heads from its structure and its metadata. A shape alone is no evidence."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby

import numpy as np

from trtsurgeon.graph import Model, Node, Shape, Value
from trtsurgeon.heads import columns as roles
from trtsurgeon.heads.columns import LAYERS, Column, assign, having
from trtsurgeon.heads.grouping import Selected, selected_groups
from trtsurgeon.heads.metadata import Declared
from trtsurgeon.heads.tracing import SELECTING, Tracer, feeds_a_layer, is_best_class
from trtsurgeon.pipeline import Field, Head
from trtsurgeon.pipeline.head import fields_of

_WIDEST_ROW = 4096  # wider ones are not traced column by column


def read_heads(model: Model, shapes: Mapping[str, Sequence[int]] | None = None) -> list[Head]:
    """The heads of a model in standard ONNX. Outputs that show no sign of one are in none.

    `shapes` are those of its inputs and outputs in some run; without them, the inferred ones.
    """
    model.graph.tidy()
    known = {v.name: v.shape or () for v in (*model.graph.fed_inputs, *model.graph.outputs)}
    return _Reader(model, known | {k: tuple(v) for k, v in (shapes or {}).items()}).heads()


class _Reader:
    def __init__(self, model: Model, shapes: Mapping[str, Shape]) -> None:
        self._graph, self._shapes = model.graph, shapes
        self._tracer = Tracer(model.graph)
        self._declared = Declared.read(model.metadata)
        self._outputs = list(dict.fromkeys(model.graph.outputs))
        self._nodes = list(model.graph.walk())

    def heads(self) -> list[Head]:
        groups = selected_groups(self._graph, self._shapes, self._tracer)
        taken = {value for group in groups for value in (*group.values, group.count)}
        self._rest = [value for value in self._outputs if value not in taken]
        heads = [self._selected(group) for group in groups]
        for value in list(self._rest):
            if value in self._rest and (head := self._raw(value)):
                heads.append(head)
                self._rest = [v for v in self._rest if v.name not in head.outputs]
        return heads

    def _columns(self, value: Value, axis: int, width: int) -> Iterator[Column]:
        for place in range(width):
            origin = self._tracer.column(value, axis, width, place)
            yield Column(value, origin, self._tracer.is_probability(origin))

    def _width(self, value: Value, row_axes: int) -> int | None:
        """Of an output whose rows are flat."""
        *others, last = self._shapes[value.name][row_axes:] or (1,)
        is_flat = isinstance(last, int) and last <= _WIDEST_ROW and all(n == 1 for n in others)
        return int(last) if is_flat else None

    def _row(self, value: Value, width: int, axis: int = -1) -> list[Column]:
        if width > 1:
            return list(self._columns(value, axis, width))
        origin = self._tracer.trace(value)
        return [Column(value, origin, self._tracer.is_probability(origin))]

    def _selected(self, group: Selected) -> Head:
        widths = {value: self._width(value, group.row_axes) for value in group.values}
        peaks = self._heatmap_loop(group)
        flat = [v for v in group.values if widths[v] and not (peaks and v.producer is peaks)]
        columns = [column for v in flat for column in self._row(v, widths[v] or 0)]
        selectors = self._final_selectors(group.values)
        nms = next((node for node in selectors if node.is_op("NonMaxSuppression")), None)
        has_nms = nms is not None or self._declared.has_nms
        head = Head((), group.row_axes, "nms" if has_nms else "topk")
        if selectors:
            if not self._read_declared(columns, is_final=True):
                roles.read_detections(columns, selectors, self._tracer)
            if nms is None and all(column.role == "unknown" for column in columns):
                head = self._read_anchors(head, columns)  # the best anchors, with all their scores
        else:  # a decoder's queries, which an earlier TopK has put in order
            head = self._read_anchors(head, columns)
        head = self._finish(head, columns, nms)
        fields = list(head.fields)
        for value in (value for value in group.values if value not in flat):
            shape = self._shapes[value.name][group.row_axes :]
            field = Field(value.name, "unknown", 0, math.prod(_known(shape)))
            if peaks and value.producer is peaks and len(shape) == 1:
                field = replace(field, role="peak")
            elif len(shape) == 2 and shape[1] in (2, 3) and self._are_points(value, peaks):
                field = replace(field, role="keypoint")
                head = replace(head, keypoint_width=int(shape[1]))
            elif len(shape) > 1 and self._is_mask(value):
                field = replace(field, role="mask")
            fields.append(field)
        maps = [v for v in peaks.reads() if v.rank == 4 and v.is_float] if peaks else []
        return replace(
            head,
            fields=tuple(fields),
            count=group.count.name if group.count else None,
            heatmaps=maps[0].name if len(maps) == 1 else None,
        )

    def _final_selectors(self, values: Sequence[Value]) -> list[Node]:
        """The rankings between the last layers and these values, the last first."""
        seen: set[Node] = set()
        pending = list(values)
        while pending:
            node = pending.pop().producer
            if node and node not in seen and not node.is_op(*LAYERS[:-1], "Shape", "RoiAlign"):
                seen.add(node)
                pending += (*node.reads(), *(v for body in node.bodies for v in body.outputs))
        found = [node for node in self._nodes[::-1] if node in seen and node.is_op(*SELECTING)]
        found = [node for node in found if not is_best_class(node)]
        # Refined boxes lead back to the TopK of the queries without passing a layer.
        is_early = all(node.is_op("TopK") and feeds_a_layer(node) for node in found)
        return [] if is_early and self._has_attention else found

    def _heatmap_loop(self, group: Selected) -> Node | None:
        loops = (node for node in self._graph.nodes if is_peak_finder(node))
        return next(
            (node for node in loops if not set(node.outputs).isdisjoint(group.values)), None
        )

    def _are_points(self, value: Value, peaks: Node | None) -> bool:
        return peaks is not None or self._shapes[value.name][-2:] == self._declared.keypoints

    def _is_mask(self, value: Value) -> bool:
        origin = self._tracer.trace(value)
        ends = origin.made_by("Greater", "GreaterOrEqual") or self._tracer.has_probability(origin)
        return value.dtype == np.bool_ or (ends and not origin.is_moved)

    def _raw(self, value: Value) -> Head | None:
        """The head that this output gives evidence of, with those that have the same anchors."""
        shape = self._shapes[value.name]
        if len(shape) < 2 or not value.is_float:
            return None
        readings = [(shape[-1], False)]
        if len(shape) > 2:
            readings.append((shape[1], True))
        widths = [(n, first) for n, first in readings if isinstance(n, int) and n <= _WIDEST_ROW]
        for width, first in sorted(widths):
            rows = (shape[0], *shape[2:]) if first else shape[:-1]
            if not width or not self._parts_kinds(value, 1 - len(shape) if first else -1, width):
                continue
            head, columns = Head((), len(rows)), list[Column]()
            for other in self._rest:
                own = self._shapes[other.name]
                if (
                    other is not value
                    and own == shape
                    and width > 4
                    and self._are_whole(value, other)
                ):
                    continue
                is_last = own[: len(rows)] == rows and all(n == 1 for n in own[len(rows) : -1])
                is_first = len(own) == len(rows) + 1 > 2 and (own[0], *own[2:]) == rows
                if is_first and (not is_last or (other is value and first)):
                    if isinstance(own[1], int) and own[1] <= _WIDEST_ROW:
                        head = replace(head, channels_first=head.channels_first | {other.name})
                        columns += self._row(other, own[1], 1 - len(own))
                elif is_last and (count := self._width(other, len(rows))):
                    columns += self._row(other, count)
            # Nothing has selected these rows, whatever the metadata says.
            if len(shape) != 3 or not any(
                self._read_declared(columns, is_final)
                for is_final in (self._declared.is_final, False)
            ):
                head = self._read_anchors(head, columns)
            if having(columns, "box") and having(columns, "score"):
                return self._finish(head, columns, None)
        return None

    def _are_whole(self, *values: Value) -> bool:
        """Whether each has scores beside other numbers, as a head by itself does."""
        origins = map(self._tracer.trace, values)
        return all(
            self._tracer.has_probability(origin) and not self._tracer.is_probability(origin)
            for origin in origins
        )

    def _parts_kinds(self, value: Value, axis: int, width: int) -> bool:
        """Whether this axis can be the columns: it parts probabilities from other numbers."""
        if not self._tracer.has_probability(self._tracer.trace(value)):
            return width == 4 or self._declared.fits(width)
        columns = self._columns(value, axis, width)
        return width == 4 or any(
            column.is_probability or not self._tracer.has_probability(column.origin)
            for column in columns
        )

    def _read_declared(self, columns: Sequence[Column], is_final: bool) -> bool:
        is_one = len({column.output for column in columns}) == 1
        declared = self._declared.roles(len(columns), is_final) if is_one else None
        if declared is None or roles.contradict(columns, declared):
            return False
        channels = (shape[1] for v in self._outputs if len(shape := self._shapes[v.name]) == 4)
        if "coefficient" in declared and declared.count("coefficient") not in channels:
            return False
        for column, role in zip(columns, declared, strict=True):
            column.role = role
        return True

    def _read_anchors(self, head: Head, columns: Sequence[Column]) -> Head:
        outputs = [list(run) for _, run in groupby(columns, lambda column: column.output)]
        boxes = [run for run in outputs if len(run) == 4 and self._is_a_querys_box(run)]
        logits = [run for run in outputs if all(map(self._is_logit, run))]
        if len(boxes) == len(logits) == 1 and (self._has_attention or len(logits[0]) != 4):
            assign(boxes[0], "box")
            assign(logits[0], "score")
            # Decoders that sample, select or refine their queries are trained with a focal loss.
            is_focal = any(node.is_op("GridSample", "TopK") for node in self._nodes)
            if is_focal or self._is_refined(boxes[0][0]):
                return replace(head, box_format="cxcywh", activation="sigmoid")
            last = len(logits[0]) - 1
            return replace(head, box_format="cxcywh", activation="softmax", background=last)
        roles.read_class_scores(columns, len(self._declared.names), bool(self._declared.task))
        scores = having(columns, "score")
        is_softmax = len(scores) > 1 and all(column.origin.made_by("Softmax") for column in scores)
        if not is_softmax or having(columns, "objectness"):
            return head
        box = having(columns, "box")
        is_detr = bool(box) and box[0].is_probability and self._has_attention
        return replace(head, background=len(scores) - 1 if is_detr else 0)

    def _is_a_querys_box(self, run: Sequence[Column]) -> bool:
        """It ends in a Sigmoid, or is a centre and a size made from a reference box."""
        if run[0].origin.made_by("Sigmoid"):
            return True
        x, width = run[0].origin, run[2].origin
        # D-FINE's x holds the reference's, and its width does not. RF-DETR scales the width by Exp.
        has_centre = any(s.value.made_by("Sigmoid") for s in x.terms.keys() - width.terms.keys())
        factors = (f for v in width.values if (node := v.made_by("Mul")) for f in node.inputs)
        return self._samples and (has_centre or any(factor.made_by("Exp") for factor in factors))

    def _is_logit(self, column: Column) -> bool:
        """D-FINE adds a second layer's estimate of the box's quality."""
        is_plain = not column.origin.is_moved or self._samples
        return column.origin.made_by("Add", "MatMul", "Gemm") and is_plain

    @cached_property
    def _samples(self) -> bool:
        return any(node.is_op("GridSample") for node in self._nodes)

    def _is_refined(self, box: Column) -> bool:
        """Whether a reference point is added to what the last layer gives, before the Sigmoid."""
        sigmoids = [node for value in box.origin.values if (node := value.made_by("Sigmoid"))]
        logits = [self._tracer.trace(node.inputs[0]) for node in sigmoids]
        return self._has_attention and any(
            origin.grid or len(origin.terms) > 1 for origin in logits
        )

    @property
    def _has_attention(self) -> bool:
        """A product of two computed matrices, or a Softmax's weights for sampled points."""
        return any(
            node.is_op("Attention", "GridSample")
            or (node.is_op("MatMul", "Einsum") and self._tracer.varying.issuperset(node.inputs))
            for node in self._nodes
        )

    def _finish(self, head: Head, columns: Sequence[Column], nms: Node | None) -> Head:
        maps = [
            value
            for value in self._rest
            if len(self._shapes[value.name]) == 4 and all(c.output is not value for c in columns)
        ]
        channels = self._shapes[maps[0].name][1] if len(maps) == 1 else None
        turned = [self._tracer.trace(node.inputs[0]) for node in self._nodes if node.is_op("Cos")]
        width = roles.read_extras(columns, turned, channels if isinstance(channels, int) else None)
        if (shape := self._declared.keypoints) and math.prod(shape) == len(
            having(columns, "keypoint")
        ):
            width = shape[1]
        has_masks = len(having(columns, "coefficient")) == channels
        box = having(columns, "box")
        coding = head.box_format or roles.box_format(columns, nms, self._tracer)
        is_detr = self._declared.is_detr and self._samples
        is_squashed = bool(box) and box[0].is_probability and self._has_attention
        if having(columns, "angle") or (coding is None and is_squashed):
            coding = "cxcywh"
        elif coding in (None, "encoded") and self._declared.task and box:
            is_centred = is_detr or not having(columns, "class")
            coding = "cxcywh" if is_centred else "xyxy"
        fields = [
            field
            for output, run in groupby(columns, lambda column: column.output)
            for field in fields_of(output.name, (column.role for column in run))
        ]
        return replace(
            head,
            fields=tuple(fields),
            box_format=coding,
            keypoint_width=width,
            prototypes=maps[0].name if has_masks else None,
            class_names=self._declared.names,
            has_queries=is_squashed or head.activation is not None or is_detr,
            grids=_grids(box[0]) if coding == "yolox" else (),
        )


def is_peak_finder(node: Node) -> bool:
    """Whether it is a Loop that finds the peak of each resized heatmap."""
    inner = {part.op for body in node.bodies for part in body.walk()}
    return node.is_op("Loop") and {"Resize", "ArgMax"} <= inner


def _grids(box: Column) -> tuple[tuple[int, int], ...]:
    """Of the convolutions that give one box for each cell, in the order of their rows."""
    shapes = [_known(source.value.shape or ()) for source in box.origin.terms]
    is_plain = all(len(shape) == 4 and shape[1] == 4 for shape in shapes)
    return tuple((shape[2], shape[3]) for shape in shapes) if is_plain else ()


def _known(shape: Shape) -> list[int]:
    return [n if isinstance(n, int) else 0 for n in shape]
