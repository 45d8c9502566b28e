"""Finding a head's classes and its built-in score threshold in the graph."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from trtsurgeon.graph import Model, Value
from trtsurgeon.heads.class_counts import chosen_among, count_classes
from trtsurgeon.heads.libraries import LIBRARIES
from trtsurgeon.heads.metadata import Declared
from trtsurgeon.heads.reading import read_heads
from trtsurgeon.heads.tracing import Origin, Source, Tracer
from trtsurgeon.pipeline import Head, Role
from trtsurgeon.pipeline.head import OPEN_END, BoxFormat
from trtsurgeon.progress import log

_DEFORMABLE_QUERIES = 300  # DINO, which also samples in its encoder, has 900
_BEFORE_CLASSES = 5  # a box and an objectness, where one layer gives all columns


class Evidence:
    def __init__(self, model: Model) -> None:
        self._model, self._tracer = model, Tracer(model.graph)
        made = (value for node in model.graph.nodes for value in node.outputs)
        self._outputs = {value.name: value for value in (*made, *model.graph.outputs)}

    def origin(self, head: Head, role: Role, column: int = 0) -> Origin:
        field = head.field(role)
        assert field is not None
        value, width = self._outputs[field.output], head.width_of(field.output)
        if width in (1, OPEN_END):
            return self._tracer.trace(value)
        axis = 1 - (value.rank or 3) if field.output in head.channels_first else -1
        return self._tracer.column(value, axis, width, field.start + column)

    def box_formats(self) -> list[BoxFormat | None]:
        """As the model's heads are read without flags."""
        return [head.box_format for head in read_heads(self._model)]

    def names_fit(self, head: Head) -> bool:
        """Whether the metadata has one name for each score column."""
        scores = head.field("score")
        return scores is not None and scores.width == len(Declared.read(self._model.metadata).names)

    def has_probabilities(self, head: Head) -> bool:
        return self._tracer.is_probability(self.origin(head, "score"))

    def is_activated_twice(self, head: Head) -> bool:
        logits = self._logits(self.origin(head, "score"))
        return bool(logits) and all(source.value.made_by("Sigmoid") for source in logits)

    def is_factor(self, head: Head, role: Role, column: int) -> bool:
        """Whether the graph multiplies this role's first column into that score column."""
        first, score = self.origin(head, role), self.origin(head, "score", column)
        return score.made_by("Mul") and all(
            any(self._tracer.trace(factor, pick).terms == first.terms for factor in node.inputs)
            for value, pick in score.terms
            if (node := value.producer)
        )

    def has_lone_class(self, head: Head) -> bool:
        """Whether one layer gives an objectness and a single class, maybe after a box."""
        objectness, score = (self._logits(self.origin(head, r)) for r in ("objectness", "score"))
        if not score or {s.value for s in objectness} != {s.value for s in score}:
            return False
        return any(
            all(self._places(source, last + 1) == {last} for source in score)
            for last in (1, _BEFORE_CLASSES)
        )

    def counted_classes(self, head: Head) -> int | None:
        """How many the rows' class column chooses among, where it numbers them from 0."""
        is_in_graph = self._outputs.keys() >= set(head.outputs)
        return (
            count_classes(self.origin(head, "class"))
            if is_in_graph and head.field("class")
            else None
        )

    def class_count(self, head: Head) -> int | None:
        """A number above every class that the rows' class column can hold."""
        origin = self.origin(head, "class")
        if not origin.terms:  # a constant, or entries of a table
            nodes = (node for node in self._model.graph.nodes if node.is_op("Gather"))
            tables = (n.inputs[0].constant for n in nodes if n.inputs[1] in self._tracer.varying)
            return max(
                (int(t.max()) + 1 for t in tables if t is not None and t.ndim == 1), default=1
            )
        from_one = count_classes(replace(origin, is_moved=False))
        return count_classes(origin) or (from_one and from_one + 1)

    def class_names(self, head: Head) -> tuple[str, ...]:
        """The metadata's, if the graph still has those classes or a choice of them."""
        declared, scores = Declared.read(self._model.metadata), head.field("score")
        names = declared.names
        if not names or scores is None or scores.stop == OPEN_END:
            return names
        if chosen := self._chosen_names(head, names):
            return chosen
        count = (self.class_count(head) or len(names)) if head.field("class") else scores.width
        has_spare = declared.rf_detr is not None or head.background == count - 1
        if len(names) == count or (len(names) == count - 1 and has_spare):
            return names
        if len(names) == count - 1 and head.background == 0:
            return ("background", *names)
        log.warning(
            "The metadata names %d classes, and the graph has %d. The names are left out.",
            *(len(names), count),
        )
        return ()

    def detr_limit(self, head: Head) -> int | None:
        """Deformable DETR's, which its encoder gives away by sampling for every pixel."""
        grids = (node.inputs[1] for node in self._model.graph.nodes if node.is_op("GridSample"))
        counts = {n for grid in grids if grid.shape and isinstance(n := grid.shape[1], int)}
        is_deformable = len(counts) > 1 and min(counts) == _DEFORMABLE_QUERIES
        return LIBRARIES["deformable-detr"].limit if is_deformable and head.activation else None

    def own_threshold(self, head: Head) -> float | None:
        """The score up to which the graph drops rows by itself."""
        limits = (limit.scalar for limit in self._limits(self.origin(head, "score")))
        return max((round(x, 6) for x in limits if x is not None and 0 < x < 1), default=None)

    def _limits(self, score: Origin) -> Iterator[Value]:
        for node in self._model.graph.walk():
            if node.is_op("NonMaxSuppression") and (limit := node.input(4)):
                ranked = self._tracer.trace(node.inputs[1])  # which may be ranks, and no scores
                if ranked.shares(score) or self._tracer.has_probability(ranked):
                    yield limit
            elif node.is_op("Greater", "GreaterOrEqual", "Less", "LessOrEqual"):
                tested, limit = sorted(node.inputs, key=lambda value: value.scalar is not None)
                origin = self._tracer.trace(tested)
                filters = any(reader.is_op("NonZero") for reader in node.output.consumers)
                if origin.shares(score) or (filters and self._tracer.is_probability(origin)):
                    yield limit

    def _chosen_names(self, head: Head, names: tuple[str, ...]) -> tuple[str, ...]:
        """Where the score columns are taken from a layer with one column for each name."""
        is_one_layer = head.field("objectness") is not None and (
            self.origin(head, "objectness").values == self.origin(head, "score").values
        )
        first, chosen = _BEFORE_CLASSES * is_one_layer, []
        for origin in self._class_scores(head):
            places = {p for each in origin.terms for p in self._places(each, first + len(names))}
            if len(places) != 1 or min(places) < first:
                return ()
            chosen.append(names[places.pop() - first])
        return tuple(chosen)

    def _class_scores(self, head: Head) -> list[Origin]:
        """Of each class: its column, or the one that the rows' class column means."""
        scores = head.field("score")
        if scores and not head.field("class"):
            return [self.origin(head, "score", column) for column in range(scores.width)]
        origin = self.origin(head, "class")
        count, among = count_classes(origin), chosen_among(origin, self._tracer)
        return (
            [self._tracer.column(*among, count, n) for n in range(count)] if count and among else []
        )

    def _logits(self, origin: Origin) -> list[Source]:
        sigmoids = ((value.made_by("Sigmoid"), pick) for value, pick in origin.terms)
        traced = (self._tracer.trace(node.inputs[0], pick) for node, pick in sigmoids if node)
        return [source for each in traced for source in each.terms]

    def _places(self, source: Source, width: int) -> set[int]:
        """Its columns in a tensor of that width, or -1 if it comes from none."""
        value, pick = source
        if node := value.made_by("Sigmoid"):
            inner = self._tracer.trace(node.inputs[0], pick).terms
            places = {place for each in inner for place in self._places(each, width)}
            if places != {-1}:
                return places
        return set(pick.places) if pick and pick.period == width else {-1}
