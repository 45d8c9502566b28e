"""Telling the user which node cannot follow a change, and what to do."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

from trtsurgeon.errors import REPLACE_AGAIN, BadInput
from trtsurgeon.graph import Node
from trtsurgeon.ops import DOMAIN
from trtsurgeon.reshaping.axes import Misfit, NotUnderstood
from trtsurgeon.reshaping.walk import Walk


@contextmanager
def naming(walk: Walk, node: Node | None) -> Iterator[None]:
    assert node is not None
    try:
        yield
    except NotUnderstood as error:
        raise refusal(walk, f"The {node.op} '{node.label}' {error}", node) from error
    except Misfit as error:
        raise _misfit(walk, node) from error


def refusal(walk: Walk, reason: str, *nodes: Node) -> BadInput:
    what, flag = ("size", "--input-size") if walk.sides else ("batch", "--batch")
    cure = f"Leave out {flag}, or export the model with the {what} that you need."
    is_rewritten = any(entry.domain == DOMAIN for entry in walk.model.proto.opset_import)
    return BadInput.of(
        f"The model's {what} cannot be changed. {reason}.",
        REPLACE_AGAIN if is_rewritten else cure,
        [node.label for node in nodes],
    )


def _misfit(walk: Walk, node: Node) -> BadInput:
    if not walk.sides:
        return refusal(walk, f"The {node.op} '{node.label}' joins images unevenly", node)
    pitches = (walk.sides[level.kind].old / level.old for level in walk.levels.values())
    stride = 2 ** round(math.log2(max(pitches)))
    size = [side.new for side in walk.sides.values()]
    stride *= 2 if all(side % stride == 0 for side in size) else 1
    return BadInput.of(
        "The model cannot take {}x{}: ".format(*size)
        + f"the {node.op} '{node.label}' needs multiples of {stride}.",
        "Use --input-size {}x{}.".format(*(-(-side // stride) * stride for side in size)),
        [node.label],
    )
