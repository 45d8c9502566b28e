"""The files that `compare` writes on request: the report, its inputs and both sides' outputs."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from trtsurgeon.compare.findings import Findings
from trtsurgeon.errors import BadInput
from trtsurgeon.files import PathLike, check_output
from trtsurgeon.graph import Array, Tensors
from trtsurgeon.inputs import polygraphy_files
from trtsurgeon.inputs.samples import Sample


class SavedFiles:
    """Their names are checked at once, and they are written last."""

    def __init__(
        self,
        report: PathLike | None,
        inputs: PathLike | None,
        outputs: PathLike | None,
        read: Sequence[Path],
        stack: ExitStack,
    ) -> None:
        """None of them may be among the files that are `read`."""
        self.report = _checked(report, "--report", (".html", ".htm"), read)
        self.inputs = _checked(inputs, "--save-inputs", (".json",), read)
        read = [*read, self.inputs] if self.inputs else read
        self.outputs = _checked(outputs, "--save-outputs", (".json",), read)
        self._feeds: list[Tensors] = []
        self._results: list[tuple[Mapping[str, Array], Tensors]] = []
        self._page = None
        if self.report:
            from trtsurgeon.compare.report import Report  # slow to import

            spool = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            self._page = Report(self.report, spool)

    def add(
        self, sample: Sample, expected: Mapping[str, Array], found: Tensors, findings: Findings
    ) -> None:
        if self.inputs:
            self._feeds.append(sample.feed)
        if self.outputs:
            compared = {name: found[name] for name in expected if name in found}
            self._results.append((expected, compared))
        if self._page:
            self._page.add(sample.pictures, findings)

    def write(self, result: object) -> None:
        """`result` is `compare`'s."""
        if self.inputs:
            polygraphy_files.write_json(self.inputs, self._feeds)
        if self.outputs:
            polygraphy_files.write_results(self.outputs, self._results)
        if self._page:
            self._page.write(result)


def _checked(
    target: PathLike | None, flag: str, suffixes: tuple[str, ...], read: Sequence[Path]
) -> Path | None:
    if target is None:
        return None
    path = Path(target)
    # This also keeps it from taking the place of weights.
    if path.suffix.lower() not in suffixes:
        raise BadInput(f"For {flag}, name a file that ends in {suffixes[0]}, not {path}.")
    check_output(path, read, flag)
    return path
