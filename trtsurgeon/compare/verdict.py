"""The verdict, over all sets of inputs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trtsurgeon.compare.drift import Drift
from trtsurgeon.compare.examining import examine
from trtsurgeon.compare.expected import Expected
from trtsurgeon.compare.results import NOTHING_DETECTED, Case, Detections, Findings, Verdict
from trtsurgeon.compare.strays import Errors, StrayCount
from trtsurgeon.compare.tolerance import Tolerance
from trtsurgeon.graph import Array
from trtsurgeon.progress import log

_BROKEN = 1e6  # stands for an error without a size


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reason: str | None
    cases: tuple[Case, ...]
    detections: tuple[Detections, ...]  # each head's, over all cases


class Judge:
    """Takes one set of inputs after the other, and keeps a few counts of each."""

    def __init__(self, tolerance: Tolerance) -> None:
        self._tolerance, self._count = tolerance, StrayCount()
        self._drift = Drift(tolerance.score)
        self._cases: list[Case] = []
        self._unsettled: set[int] = set()  # cases with strays that noise did not give
        self._is_broken = False
        self.suspect: int | None = None  # the worst of those

    @property
    def detections(self) -> int:
        """The reference's so far, or one while strays are so many that it takes more."""
        count = sum(each.reference for case in self._cases for each in case.detections)
        return min(count, 1) if self._count.too_many() else count

    def add(
        self,
        title: str,
        expected: Expected,
        found: Mapping[str, Array],
        faults: Mapping[str, str] | None = None,
    ) -> Findings:
        tolerance = self._tolerance
        findings = examine(expected, found, tolerance, faults)

        def noisy(strength: float) -> Sequence[Errors]:
            # Only a flip in an earlier stage may pass a tolerance that the user gave.
            if findings.is_broken or (tolerance.is_given and not expected.has_early_choices):
                return []
            log.debug("Checking whether rounding gives as many differences on %s", title)
            outputs = expected.rounded(tolerance.precision, strength)
            return [] if outputs is None else examine(expected, outputs, tolerance).errors

        is_rounding = self._count.add(findings.errors, noisy) and not findings.is_broken
        if is_rounding:
            findings.pairings = [replace(p, lost=set(), extra=set()) for p in findings.pairings]
        else:
            self._unsettled.add(len(self._cases))
        self._is_broken |= findings.is_broken
        for changes in () if tolerance.is_given else findings.changes:
            self._drift.add(changes)
        errors = [n for e in findings.errors for n in (e.large, e.matching)]
        worst = max([_BROKEN * findings.is_broken, *(np.max(n, initial=0) for n in errors)])
        worst = float(min(worst, _BROKEN))
        is_empty = _is_empty(findings)
        self._cases.append(
            Case(
                title,
                "inconclusive" if is_empty else "pass",
                tuple(findings.outputs),
                tuple(findings.detections),
                NOTHING_DETECTED if is_empty else None,
                worst,
            )
        )
        if not is_rounding and (self.suspect is None or worst > self._cases[self.suspect].worst):
            self.suspect = len(self._cases) - 1
        return findings

    def decide(self) -> Decision:
        """The only place where a verdict is given."""
        heads = defaultdict(list)
        for detections in (each for case in self._cases for each in case.detections):
            heads[detections.outputs].append(detections)
        totals = tuple(Detections.total(parts) for parts in heads.values())
        matched, judged = sum(t.matched for t in totals), sum(t.reference for t in totals)
        verdict: Verdict = "inconclusive"
        if self._is_broken:
            verdict, reason = "differ", None
        elif reason := self._count.beyond_rounding() or self._drift.found():
            verdict = "differ"
        elif reason := self._count.too_many():
            pass
        elif all(case.is_empty for case in self._cases):
            reason = NOTHING_DETECTED
        elif totals and (2 * matched < judged or not matched):
            reason = f"only {matched} of {judged} results match, and the rest are close calls"
        else:
            verdict = "pass"
        cases = [
            self._settled(case, verdict, reason, number in self._unsettled)
            for number, case in enumerate(self._cases)
        ]
        return Decision(verdict, reason, tuple(cases), totals)

    @staticmethod
    def _settled(case: Case, verdict: Verdict, reason: str | None, is_unsettled: bool) -> Case:
        if verdict == "differ" and is_unsettled:
            return replace(case, verdict=verdict, reason=None)
        case = replace(case, outputs=tuple(output.as_rounding() for output in case.outputs))
        is_doubted = verdict == "inconclusive" and not case.reason
        return replace(case, verdict=verdict, reason=reason) if is_doubted else case


def _is_empty(findings: Findings) -> bool:
    in_heads = {name for head in findings.detections for name in head.outputs}
    heads = [output.status == "empty" for output in findings.outputs if output.name in in_heads]
    others = [o.status == "empty" for o in findings.outputs if o.name not in in_heads]
    # Beside padded rows, only a count of zero may show that nothing was found.
    return (all(heads) or any(others)) if heads else all(others)


def judge_once(
    expected: Expected,
    found: Mapping[str, Array],
    tolerance: Tolerance,
    faults: Mapping[str, str] | None = None,
) -> Case:
    judge = Judge(tolerance)
    judge.add("", expected, found, faults)
    return judge.decide().cases[0]
