"""Running both sides on one set of inputs."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Literal

from trtsurgeon.inputs.samples import Sample
from trtsurgeon.verify.candidates import Candidate
from trtsurgeon.verify.cpu import Tensors
from trtsurgeon.verify.reference import Reference
from trtsurgeon.verify.tolerance import Tolerance
from trtsurgeon.verify.verdict import OutputResult, Pairing, examine, judge

Verdict = Literal["pass", "differ", "inconclusive"]
_MOST_REMEMBERED_BYTES = 1 << 29


@dataclass(frozen=True)
class Case:
    """One set of inputs, and how each output came out on it."""

    inputs: str
    verdict: Verdict
    outputs: tuple[OutputResult, ...]


def compare_case(
    sample: Sample, truth: Reference, side: Candidate, tolerance: Tolerance
) -> tuple[Case, list[Pairing]]:
    feed = sample.feed
    expected = truth.run(feed)
    found = side.outputs_like(expected, feed)
    with closing(truth.variants(feed, side.precision)) as variants:
        layout = truth.layout(feed, expected)
        outputs, pairings = examine(expected, found, layout, tolerance, variants)
    return Case(sample.title, _verdict(outputs), tuple(outputs)), pairings


def wrong_outputs(outputs: Iterable[OutputResult]) -> list[OutputResult]:
    return [output for output in outputs if output.status in ("differs", "missing")]


def _verdict(outputs: Sequence[OutputResult]) -> Verdict:
    if wrong_outputs(outputs):
        return "differ"
    detections = [output.status == "empty" for output in outputs if output.rows]
    others = [output.status == "empty" for output in outputs if not output.rows]
    # Beside padded rows, only a count of zero may show that nothing was found.
    is_empty = (all(detections) or any(others)) if detections else all(others)
    return "inconclusive" if is_empty else "pass"


def overall(cases: Iterable[Case]) -> Verdict:
    verdicts = {case.verdict for case in cases}
    return "differ" if "differ" in verdicts else "pass" if "pass" in verdicts else "inconclusive"


class Trial:
    """Judges many candidates on one feed, running the reference as seldom as it can."""

    def __init__(
        self, truth: Reference, feed: Tensors, precision: str, tolerance: Tolerance
    ) -> None:
        self.feed = feed
        self._truth, self._precision, self._tolerance = truth, precision, tolerance
        self._expected = truth.run(feed)
        self._layout = truth.layout(feed, self._expected)
        self._variants: list[Tensors] | None = None

    def wrong_outputs(self, side: Candidate) -> list[OutputResult]:
        found = side.outputs_like(self._expected, self.feed)
        with closing(self._remembered_variants()) as variants:
            return wrong_outputs(
                judge(self._expected, found, self._layout, self._tolerance, variants)
            )

    def _remembered_variants(self) -> Generator[Tensors, None, None]:
        if self._variants is not None:
            yield from self._variants
            return
        kept: list[Tensors] = []
        size = 0
        with closing(self._truth.variants(self.feed, self._precision)) as variants:
            for variant in variants:
                size += sum(array.nbytes for array in variant.values())
                if size <= _MOST_REMEMBERED_BYTES:  # full-size masks are computed again instead
                    kept.append(variant)
                yield variant
        if size <= _MOST_REMEMBERED_BYTES:
            self._variants = kept
