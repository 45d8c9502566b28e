"""Running both sides on one set of inputs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice

from trtsurgeon.compare.candidates import Candidate
from trtsurgeon.compare.end_to_end import FrameReference
from trtsurgeon.compare.evidence import Rerun
from trtsurgeon.compare.reference import Reference
from trtsurgeon.compare.results import (
    Detections,
    Findings,
    OutputResult,
    Verdict,
    are_too_many,
    wrong_outputs,
)
from trtsurgeon.compare.tolerance import Tolerance
from trtsurgeon.compare.verdict import Expected, Reruns, Rounded, examine
from trtsurgeon.graph import Array, Tensors

NOTHING_DETECTED = "nothing was detected"
_MOST_REMEMBERED_BYTES = 1 << 29


@dataclass(frozen=True)
class Case:
    """One set of inputs, and how each output came out on it."""

    inputs: str
    verdict: Verdict
    outputs: tuple[OutputResult, ...]
    detections: tuple[Detections, ...] = ()
    reason: str | None = None  # why it is inconclusive

    @classmethod
    def of(cls, inputs: str, findings: Findings) -> Case:
        reason = None
        if wrong_outputs(findings.outputs):
            verdict: Verdict = "differ"
        else:
            reason = "; ".join(findings.doubts) or (
                NOTHING_DETECTED if _is_empty(findings) else None
            )
            verdict = "inconclusive" if reason else "pass"
        return cls(inputs, verdict, tuple(findings.outputs), tuple(findings.detections), reason)


def _is_empty(findings: Findings) -> bool:
    in_heads = {name for head in findings.detections for name in head.outputs}
    heads = [output.status == "empty" for output in findings.outputs if output.name in in_heads]
    others = [o.status == "empty" for o in findings.outputs if o.name not in in_heads]
    # Beside padded rows, only a count of zero may show that nothing was found.
    return (all(heads) or any(others)) if heads else all(others)


def judge(
    expected: Expected, found: Mapping[str, Array], side: Candidate, tolerance: Tolerance
) -> Findings:
    outputs, faults = side.like(expected.outputs, found)
    return examine(expected, outputs, tolerance, faults)


class Tally:
    """The verdict on all cases. A few close calls weigh less among many photos than in one."""

    def __init__(self) -> None:
        self.cases: list[Case] = []
        self._excused = self._judged = 0
        self._is_unsettled = False

    def add(self, inputs: str, findings: Findings) -> Case:
        self.cases.append(Case.of(inputs, findings))
        self._excused += findings.excused
        self._judged += findings.judged
        self._is_unsettled |= findings.is_unsettled
        return self.cases[-1]

    def verdict(self) -> tuple[Verdict, str | None]:
        """With the reason, if it is inconclusive."""
        verdicts = {case.verdict for case in self.cases}
        doubts = [c.reason for c in self.cases if c.reason not in (None, NOTHING_DETECTED)]
        if "differ" in verdicts:
            return "differ", None
        if are_too_many(self._excused, self._judged) and len(self.cases) > 1:
            share = f"{self._excused} of {self._judged}"
            return "inconclusive", f"over all inputs, {share} results differ by rounding"
        if "pass" in verdicts and not self._is_unsettled:
            return "pass", None
        return "inconclusive", doubts[0] if doubts else NOTHING_DETECTED


class Trial:
    """Judges many candidates on one feed, running the reference as seldom as it can."""

    def __init__(
        self, truth: Reference | FrameReference, feed: Tensors, tolerance: Tolerance
    ) -> None:
        self.feed, self._tolerance = feed, tolerance
        expected = truth.run(feed)
        self._expected = replace(expected, rounded=_remembering(expected.rounded))

    def wrong_outputs(self, side: Candidate) -> Sequence[OutputResult]:
        findings = judge(self._expected, side.run(self.feed), side, self._tolerance)
        return wrong_outputs(findings.outputs)


def _remembering(start: Rounded) -> Rounded:
    """The runs are seeded, so a new series goes on where the remembered one was left."""
    remembered: dict[tuple[str, frozenset[str], bool], list[Rerun]] = defaultdict(list)
    whole = set()

    def reruns(precision: str, unwanted: frozenset[str], is_search: bool) -> Reruns:
        key = precision, unwanted, is_search
        kept = remembered[key]
        yield from kept
        if key in whole:
            return
        size = sum(map(_bytes, kept))
        with closing(start(*key)) as runs:
            for rerun in islice(runs, len(kept), None):
                size += _bytes(rerun)
                if size <= _MOST_REMEMBERED_BYTES:  # full-size masks are computed again instead
                    kept.append(rerun)
                yield rerun
        if size <= _MOST_REMEMBERED_BYTES:
            whole.add(key)

    return reruns


def _bytes(rerun: Rerun) -> int:
    return sum(array.nbytes for array in rerun.outputs.values())
