"""The checks of `compare`, as a function for Polygraphy's comparator."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from polygraphy.logger import G_LOGGER

from trtsurgeon.compare.conforming import like_reference
from trtsurgeon.compare.examining import examine
from trtsurgeon.compare.expected import Expected
from trtsurgeon.compare.reference import Reference
from trtsurgeon.compare.tolerance import Tolerance
from trtsurgeon.compare.verdict import judge_once
from trtsurgeon.errors import BadInput
from trtsurgeon.graph import Tensors
from trtsurgeon.heads import Overrides
from trtsurgeon.inputs.input_files import conform, given_inputs
from trtsurgeon.inputs.polygraphy_files import as_tensors
from trtsurgeon.inputs.samples import Inputs
from trtsurgeon.runners.candidates import recorded_candidate


class CompareFunc:
    def __init__(
        self,
        path: Path,
        inputs: Inputs | Iterable[Mapping[str, Any]],
        tolerance: Tolerance,
        overrides: Overrides,
    ) -> None:
        self._path, self._tolerance = path, tolerance
        self._reference = Reference(path, {}, overrides)
        wanted = self._reference.model.graph.fed_inputs
        if isinstance(inputs, Mapping | str | PathLike):
            self._feeds = list(given_inputs(inputs, None, wanted).values())
        else:
            self._feeds = [conform(feed, wanted, "the inputs") for feed in inputs or ()]
        self._next = 0

    def __call__(self, first: Any, second: Any) -> Mapping[str, bool]:
        wanted, got = as_tensors(first), as_tensors(second)
        names = [value.name for value in self._reference.model.graph.outputs]
        if missing := [name for name in names if name not in wanted]:
            raise BadInput(
                f"The first runner has no output {missing[0]!r}. It must run {self._path}."
            )
        expected = self._expected({name: wanted[name] for name in names})
        candidate = recorded_candidate(self._path, [got])
        found, faults = like_reference(candidate, expected.outputs, got)
        case = judge_once(expected, found, self._tolerance, faults)
        for detections in case.detections:
            G_LOGGER.info(detections.summary)
        for name, detail in case.faults.items():
            G_LOGGER.error(f"FAILED | Output: {name!r} | {detail}")
        if case.reason:
            G_LOGGER.error(f"INCONCLUSIVE | {case.reason}")
        return OrderedDict((name, name not in case.faults and not case.reason) for name in names)

    def _expected(self, outputs: Tensors) -> Expected:
        """Polygraphy does not pass the inputs on, so they are told by the outputs they give."""
        for step in range(len(self._feeds)):
            place = (self._next + step) % len(self._feeds)
            expected = self._reference.run(self._feeds[place])
            findings = examine(expected, outputs, Tolerance(self._tolerance.precision))
            if not findings.is_broken and not any(errors.strays for errors in findings.errors):
                self._next = place + 1
                return expected
        if self._feeds:
            raise BadInput(
                f"The first runner's outputs match those of {self._path} on none of the inputs. "
                "Put that model's runner first, and pass the inputs that the runners got."
            )
        return self._reference.read(outputs, {})
