"""How many of the most sensitive layers must go back to float."""

from __future__ import annotations

from collections.abc import Callable


def fewest_that_hold(holds: Callable[[int], bool], most: int) -> int | None:
    """A count up to `most` that holds, where one fewer does not. None if `most` does not either.

    Each try takes a pass over the data, and few layers usually do, so it doubles and then halves.
    """
    failed, count = -1, 0
    while not holds(count):
        if count == most:
            return None
        failed, count = count, min(max(2 * count, 1), most)
    while count - failed > 1:
        middle = (failed + count) // 2
        failed, count = (failed, middle) if holds(middle) else (middle, count)
    return count
