"""What the reference gives on one set of inputs, and what else it could have given."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from trtsurgeon.compare.tables import Table
from trtsurgeon.compare.tolerance import Tolerance
from trtsurgeon.graph import Array, Tensors
from trtsurgeon.heads import Head


@dataclass(frozen=True)
class Pool:
    """The rows that a selection chose among, the reference's own included, and its rules."""

    rows: Table  # without the fields that layers compute for the chosen rows alone
    limits: Array  # the most rows that each image can have
    threshold: float
    iou_threshold: float | None = None  # None without an NMS
    across_classes: bool = False
    best_class: bool = False  # a box competes with one class only
    is_fast: bool = False  # a suppressed box still suppresses others
    least_iou_margin: float = 0
    unclipped: Table | None = None  # the same rows, as the NMS sees them
    with_masks: Callable[[Array], Table] | None = None  # some of the rows, whole


@dataclass(frozen=True)
class Expected:
    outputs: Mapping[str, Array]
    heads: Sequence[Head] = ()
    inner: Mapping[str, Array] = field(default_factory=dict)  # tensors that the heads name
    image_size: tuple[int, int] | None = None
    is_half: bool = False
    is_exact: bool = False  # it computes nothing that runtimes round differently
    has_early_choices: bool = False  # it selects before its last layers, as for proposals
    best_scores: Callable[[], Array | None] = lambda: None  # of each class, before an added NMS
    # The margin is how far a score may move.
    pool: Callable[[Head, float], Pool | None] = lambda head, margin: None
    # The outputs that its last selections decide, with their close calls falling the other way.
    variants: Callable[[Tolerance], Sequence[Tensors]] = lambda tolerance: ()
    # The outputs with a precision's rounding noise, at a strength of up to 1.
    rounded: Callable[[str, float], Tensors | None] = lambda precision, strength: None
