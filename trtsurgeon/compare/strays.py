"""Counting the results beyond tolerance ("strays") against those that rounding causes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from trtsurgeon.graph import Array

_STEPS = 2  # levels, for each doubling of the error
_HIGHEST_LEVEL = 24
_SLACK = 1  # levels by which a stray of the noise may fall short of the candidate's
NEAR = 2 ** (-_SLACK / _STEPS)
_HEADROOM = 2  # the noise's usual error, as a multiple of the candidate's
_SPARE = 1.25  # a few runs cannot show all that rounding does
_MOST_RUNS, _FEW_RUNS = 16, 3
_LEAST_BIAS = 3  # strays, on as many sets of inputs; or twice as many on fewer
RELABELLED = "with another class"
_HOPELESS = 12  # sets of inputs, after which no more runs with noise are made


class Kind(NamedTuple):
    """Strays that are counted together."""

    outputs: tuple[str, ...]
    group: str  # a class, a size or a place; empty for all
    level: int  # they are this far beyond the tolerance, or further


@dataclass(frozen=True)
class Errors:
    """Those of one head or output on one set of inputs, as multiples of the tolerance."""

    outputs: tuple[str, ...]
    judged: int
    matching: Array  # of the results that match
    # Those that are beyond the tolerance, or nearly: all of them under "", and again by group.
    groups: Sequence[tuple[str, Array]]

    @property
    def strays(self) -> int:
        return sum(int((errors > 1).sum()) for name, errors in self.groups if not name)

    @property
    def worst(self) -> float:
        return float(np.hstack([0, self.matching, *(errors for _, errors in self.groups)]).max())

    def count(self, slack: int = 0) -> Counter[Kind]:
        counts = Counter[Kind]()
        for name, errors in self.groups:
            levels = np.minimum(np.ceil(np.log2(errors) * _STEPS) + slack, _HIGHEST_LEVEL)
            for level in range(1, int(levels.max(initial=0)) + 1):
                counts[Kind(self.outputs, name, level)] += int((levels >= level).sum())
        return counts


@dataclass
class StrayCount:
    """The candidate's strays over all inputs, and the most that noise gives on the same inputs."""

    strays: Counter[tuple[str, ...]] = field(default_factory=Counter)
    judged: Counter[tuple[str, ...]] = field(default_factory=Counter)
    _candidate: Counter[Kind] = field(default_factory=Counter)
    _rounding: Counter[Kind] = field(default_factory=Counter)
    _short: Counter[Kind] = field(default_factory=Counter)  # inputs on which noise gave fewer
    _noise_behind: int = 0  # inputs on which it gave not even half, less those on which it did
    _matching: dict[tuple[str, ...], Array] = field(default_factory=dict)  # their sum and number
    _strength: float = 1

    def add(self, errors: Sequence[Errors], noisy: Callable[[float], Sequence[Errors]]) -> bool:
        """Returns whether noise gives as many strays as these, as large and of the same groups.

        `noisy` judges a run of the reference with noise of a strength, if there can be one.
        """
        for each in errors:
            self.strays[each.outputs] += each.strays
            self.judged[each.outputs] += each.judged
            sums = np.array([each.matching.sum(), len(each.matching)])
            self._matching[each.outputs] = self._matching.get(each.outputs, 0) + sums
        needed = sum((each.count() for each in errors), Counter[Kind]())
        if not needed:
            return True
        shown = self._shown_by_noise(needed, next(e for e in errors if e.strays), noisy)
        self._candidate += needed
        self._rounding += shown
        self._short.update((needed - shown).keys())
        self._noise_behind += 1 if 2 * (needed & shown).total() < needed.total() else -1
        return needed <= shown

    def _shown_by_noise(
        self, needed: Counter[Kind], head: Errors, noisy: Callable[[float], Sequence[Errors]]
    ) -> Counter[Kind]:
        """The noise follows the candidate's own error, so an exact candidate gets none."""
        total, matched = self._matching[head.outputs]
        here = head.matching.sum() / max(len(head.matching), 1)
        usual = max(total / matched, here) if matched else np.inf
        runs = (
            0 if self._noise_behind >= _HOPELESS else _FEW_RUNS if self.too_many() else _MOST_RUNS
        )
        shown = Counter[Kind]()
        for run in range(runs if usual else 0):
            if not (errors := noisy(self._strength)):
                break
            matching = next((each.matching for each in errors if each.outputs == head.outputs), ())
            wanted = _HEADROOM * usual * (1 if 2 * run < _MOST_RUNS else 1.5)
            ratio = wanted / max(np.mean(matching) if len(matching) else 1, 1e-9)
            if ratio >= 1 / 2:
                shown |= sum((each.count(_SLACK) for each in errors), Counter[Kind]())
            self._strength = min(self._strength * min(ratio, 4) ** (1 if ratio < 0.5 else 0.5), 1)
            if needed <= shown:
                break
        return shown

    def beyond_rounding(self) -> str | None:
        """Why rounding does not account for the strays. A bias goes first, as it says more."""
        over = {
            kind: count - _SPARE * self._rounding[kind] for kind, count in self._candidate.items()
        }
        least = {k: _LEAST_BIAS * (1 if self._short[k] >= _LEAST_BIAS else 2) for k in over}
        biased = [kind for kind in over if kind.group and over[kind] >= least[kind]]
        kinds = biased + [kind for kind in over if not kind.group and over[kind] > 0]
        if not kinds:
            return None
        # Of groups that hold the same strays, a class is the narrowest.
        kind = max(kinds, key=lambda k: (over[k], k.group.startswith("class"), k.group, k.level))
        times = 2 ** ((kind.level - 1) / _STEPS)
        where = {"": "", RELABELLED: f" {RELABELLED}"}.get(kind.group, f" in {kind.group}")
        far = f"{times:.2g} times the tolerance" if kind.level > 1 else "the tolerance"
        given = self._rounding[kind] if self._noise_behind < _HOPELESS else "far fewer"
        count = self._candidate[kind]
        results, are = ("result", "is") if count == 1 else ("results", "are")
        return (
            f"{count} {results}{where} {are} beyond {far}, and rounding gives the reference {given}"
        )

    def too_many(self) -> str | None:
        """Rounding may give as many, as it does with random weights, but then it hides faults."""
        for outputs, strays in self.strays.items():
            # A photo may hold only a few objects, so two are never too many.
            if strays > max(2, 0.15 * self.judged[outputs]):
                return f"{strays} of {max(self.judged[outputs], strays)} results differ by rounding"
        return None
