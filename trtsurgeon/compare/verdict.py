"""The verdict, over all sets of inputs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trtsurgeon.compare.examining import examine
from trtsurgeon.compare.expected import Expected
from trtsurgeon.compare.findings import Findings
from trtsurgeon.compare.results import NOTHING_DETECTED, Case, Detections, Verdict
from trtsurgeon.compare.strays import Errors, StrayCount
from trtsurgeon.compare.tolerance import Tolerance
from trtsurgeon.graph import Array
from trtsurgeon.progress import log

_BROKEN = 1e6  # stands for an error without a size
_LEAST_DRIFTING_INPUTS = 4


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reason: str | None
    cases: tuple[Case, ...]
    detections: tuple[Detections, ...]  # each head's, over all cases
    drifts: bool


class Judge:
    """Takes one set of inputs after the other, and keeps a few counts of each."""

    def __init__(self, tolerance: Tolerance, drifts: bool = False) -> None:
        """With `drifts`, scores are known to drift, and one set of inputs is enough to show it."""
        self._tolerance, self._count = tolerance, StrayCount()
        self._drift_limit = np.inf if tolerance.is_given else tolerance.score / 2
        self._least_inputs = 1 if drifts else _LEAST_DRIFTING_INPUTS
        self._cases: list[Case] = []  # they "differ" if they have strays that noise did not give
        # Each group's mean change of score, by case and output. Rows of one image move together.
        self._changes: dict[str, dict[tuple[int, str], float]] = defaultdict(dict)
        self._is_broken, self._suspicion = False, (False, self._drift_limit)
        self.suspect: int | None = None  # the worst case, by its strays or else by its drift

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
        tolerance, number = self._tolerance, len(self._cases)
        findings = examine(expected, found, tolerance, faults)

        def noisy(strength: float) -> Sequence[Errors]:
            # Only a flip in an earlier stage may pass a tolerance that the user gave.
            if findings.is_broken or (tolerance.is_given and not expected.has_early_choices):
                return []
            log.debug("Checking whether rounding gives as many differences on %s", title)
            outputs = expected.rounded(tolerance.precision, strength)
            return [] if outputs is None else examine(expected, outputs, tolerance).errors

        findings.is_rounding = self._count.add(findings.errors, noisy) and not findings.is_broken
        self._is_broken |= findings.is_broken
        drift = 0.0
        for pairing in findings.pairings:
            scores = pairing.found.head.field("score") or pairing.found.head.fields[0]
            for group, change in pairing.mean_changes().items():
                self._changes[group][number, scores.output] = change
                drift = max(drift, abs(change))
        worst = min(
            max([_BROKEN * findings.is_broken, *(e.worst for e in findings.errors)]), _BROKEN
        )
        suspicion = (False, drift) if findings.is_rounding else (True, worst)
        if suspicion > self._suspicion:
            self.suspect, self._suspicion = number, suspicion
        verdict: Verdict = "pass" if findings.is_rounding else "differ"
        results = tuple(findings.outputs), tuple(findings.detections)
        reason = NOTHING_DETECTED if _is_empty(findings) else None
        self._cases.append(Case(title, verdict, *results, reason, worst))
        return findings

    def decide(self) -> Decision:
        """The only place where a verdict is given."""
        heads = defaultdict(list)
        for detections in (each for case in self._cases for each in case.detections):
            heads[detections.outputs].append(detections)
        totals = tuple(Detections.total(parts) for parts in heads.values())
        matched, judged = sum(t.matched for t in totals), sum(t.reference for t in totals)
        drift = None
        verdict: Verdict = "inconclusive"
        if self._is_broken:
            verdict, reason = "differ", None
        elif reason := self._count.beyond_rounding():
            verdict = "differ"
        elif drift := self._drift():
            verdict, reason = "differ", f"{_worded(*drift)} on average"
        elif reason := self._count.too_many():
            pass
        elif all(case.is_empty for case in self._cases):
            reason = NOTHING_DETECTED
        elif totals and (2 * matched < judged or not matched):
            reason = f"only {matched} of {judged} results match, and the rest are close calls"
        else:
            verdict = "pass"
        cases = [_settled(case, verdict, reason) for case in self._cases]
        if drift:
            group, mean = drift
            for (number, name), change in self._changes[group].items():
                if change * np.sign(mean) > self._drift_limit:
                    cases[number] = cases[number].failing(name, _worded(group, change))
        return Decision(verdict, reason, tuple(cases), totals, drift is not None)

    def _drift(self) -> tuple[str, float] | None:
        """The group whose scores most surely move one way, and by how much.

        Each may be within tolerance, but rounding has no direction. The mean must be beyond the
        limit by three standard errors, or by more on few inputs.
        """
        sure = {}
        for group, by_case in self._changes.items():
            changes, inputs = np.array(list(by_case.values())), len(by_case)
            if inputs >= self._least_inputs:
                error = changes.std() / np.sqrt(max(inputs - 1, 1))
                sure[group, float(changes.mean())] = abs(changes.mean()) - (3 + 8 / inputs) * error
        surest = max(sorted(sure, reverse=True), key=sure.__getitem__, default=None)
        return surest if surest and sure[surest] > self._drift_limit else None


def _worded(group: str, change: float) -> str:
    where, way = f" in {group}" if group else "", "higher" if change > 0 else "lower"
    return f"scores{where} are {abs(change):.2g} {way}"


def _settled(case: Case, verdict: Verdict, reason: str | None) -> Case:
    """Its strays are rounding unless the whole comparison fails."""
    if case.verdict == verdict == "differ":
        return replace(case, reason=None)
    reason = case.reason or (reason if verdict == "inconclusive" else None)
    outputs = tuple(output.as_rounding() for output in case.outputs)
    return replace(
        case, verdict="inconclusive" if reason else "pass", outputs=outputs, reason=reason
    )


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
    drifts: bool = False,
) -> Case:
    judge = Judge(tolerance, drifts)
    judge.add("", expected, found, faults)
    return judge.decide().cases[0]
