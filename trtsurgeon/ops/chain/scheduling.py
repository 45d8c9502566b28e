"""Which stream runs each step, and which buffers share memory.

Both bear on speed alone: the library works out who waits for whom from what the steps touch.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from trtsurgeon.ops.chain import steps
from trtsurgeon.ops.chain.sizes import buffer_sizes
from trtsurgeon.ops.chain.steps import Buffer, Plan, Step, Task

_TYPICAL_SIDE = 1 << 12  # only the ratios of the buffers' sizes matter


def schedule(channels: Sequence[int], plan: Sequence[Step], most_streams: int) -> Plan:
    needs = _producers(plan)
    streams = _streams(plan, needs, most_streams)
    slots = _slots(channels, plan, _finished_before(plan, needs, streams))
    return Plan(tuple(map(Buffer, channels, slots)), tuple(map(Task, streams, plan)))


def _producers(plan: Sequence[Step]) -> list[set[int]]:
    writers: dict[int, list[tuple[int, steps.View]]] = defaultdict(list)
    needs = []
    for index, step in enumerate(plan):
        views = steps.reads(step)
        needs.append(
            {i for view in views for i, part in writers[view.buffer] if view.overlaps(part)}
        )
        if target := steps.writes(step):
            writers[target.buffer].append((index, target))
    return needs


def _streams(plan: Sequence[Step], needs: Sequence[set[int]], most: int) -> list[int]:
    """The longest path stays on the caller's stream. Each next longest gets another."""
    streams: dict[int, int] = {}
    # A store follows its producer, and mostly is no launch at all.
    left = [index for index, step in enumerate(plan) if not isinstance(step, steps.Stores)]
    paths = 0
    while left:
        longest: dict[int, list[int]] = {}
        for index in left:
            before = [longest[need] for need in sorted(needs[index]) if need in longest]
            path = max(before, key=len) if before else []
            longest[index] = [*path, index]
        stream = 1 + (paths - 1) % (most - 1) if paths and most > 1 else 0
        last = max(longest, key=lambda index: len(longest[index]))
        streams |= dict.fromkeys(longest[last], stream)
        left = [index for index in left if index not in streams]
        paths += 1
    return [streams[index if index in streams else max(needs[index])] for index in range(len(plan))]


def _finished_before(
    plan: Sequence[Step], needs: Sequence[set[int]], streams: Sequence[int]
) -> list[int]:
    """For each step, as bits, those that end before it starts."""
    finished: list[int] = []
    latest: dict[int, set[int]] = defaultdict(set)
    heads: list[int] = []
    for index, stream in enumerate(streams):
        bits = 0
        for earlier in needs[index] | latest[stream]:
            bits |= finished[earlier] | 1 << earlier
        finished.append(bits)
        pairs = (i for i in needs[index] & latest[stream] if _may_pair(plan[i], plan[index]))
        heads.append(sum(1 << head for head in pairs))
        latest[stream] = {index}
    return [bits & ~head for bits, head in zip(finished, heads, strict=True)]


def _may_pair(head: Step, tail: Step) -> bool:
    """Whether the library may run the two in one launch."""
    is_pointwise = isinstance(tail, steps.Conv) and tail.window == steps.Window()
    is_depthwise = isinstance(tail, steps.Depthwise) and tail.window.kernel == (3, 3)
    return (is_pointwise or is_depthwise) and isinstance(head, steps.Conv)


def _slots(channels: Sequence[int], plan: Sequence[Step], finished: Sequence[int]) -> list[int]:
    """A buffer takes over the memory of one that is done with, where that adds no waiting."""
    sizes = buffer_sizes(plan, [(_TYPICAL_SIDE,) * 4] * len(plan))
    users: dict[int, int] = defaultdict(int)
    behind: dict[int, int] = {}  # the steps that end before any writer of a buffer starts
    for index, step in enumerate(plan):
        for view in steps.reads(step):
            users[view.buffer] |= 1 << index
        if target := steps.writes(step):
            users[target.buffer] |= 1 << index
            behind[target.buffer] = behind.get(target.buffer, -1) & finished[index]

    slots = [0] * len(channels)
    holders: list[int] = []
    capacities: list[int] = []
    for buffer, ended in behind.items():
        size = channels[buffer] * math.prod(length or 1 for length in sizes[buffer])
        free = [slot for slot, holder in enumerate(holders) if not users[holder] & ~ended]
        fitting = [slot for slot in free if capacities[slot] >= size]
        if fitting:
            slot = min(fitting, key=capacities.__getitem__)
        else:
            slot = max(free, key=capacities.__getitem__, default=len(holders))
        holders[slot : slot + 1] = [buffer]
        capacities[slot : slot + 1] = [max([size, *capacities[slot : slot + 1]])]
        slots[buffer] = slot
    return slots
