from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from trtsurgeon.commands.engine_files import find_engine
from trtsurgeon.commands.models import standard_model
from trtsurgeon.engine.machine import installed_runtimes, why_it_cannot_run
from trtsurgeon.engine.profiles import ShapesLike, checked_shapes
from trtsurgeon.engine.running import is_engine
from trtsurgeon.errors import BadInput, MachineLacks
from trtsurgeon.files import PathLike, require_file
from trtsurgeon.graph import Model
from trtsurgeon.progress import log
from trtsurgeon.state import last_state
from trtsurgeon.verify.candidates import Candidate, engine_candidate, onnx_candidate
from trtsurgeon.verify.cpu import Tensors
from trtsurgeon.verify.generate import generate_inputs
from trtsurgeon.verify.input_files import given_inputs
from trtsurgeon.verify.reference import Reference, open_reference
from trtsurgeon.verify.tolerance import Tolerance
from trtsurgeon.verify.verdict import OutputResult, judge

Verdict = Literal["pass", "differ", "inconclusive"]


@dataclass(frozen=True)
class Case:
    """One set of inputs, and how each output came out on it."""

    inputs: str
    verdict: Verdict
    outputs: tuple[OutputResult, ...]


@dataclass(frozen=True)
class CompareResult:
    verdict: Verdict
    reference: Path
    candidate: Path
    engine_ran: bool
    engine_skipped: str | None  # why the engine of the last build was not run
    precision: str
    rtol: float
    atol: float | None  # None where it follows each output's largest value
    cases: tuple[Case, ...]

    @property
    def exit_code(self) -> int:
        return {"pass": 0, "differ": 1, "inconclusive": 3}[self.verdict]


def compare(
    reference: PathLike | None = None,
    candidate: PathLike | None = None,
    *,
    inputs: PathLike | Mapping[str, Any] | None = None,
    shapes: ShapesLike = None,
    seed: int = 0,
    atol: float | None = None,
    rtol: float | None = None,
    runtime: str | None = None,
    trust_engine: bool = False,
) -> CompareResult:
    """Check an engine or an ONNX model against onnxruntime on the reference model.

    What is left out is taken from the last steps in this folder. `inputs` is a file or a mapping
    of arrays; without it, inputs are generated from `seed`, in `shapes` where the model's vary.
    """
    if seed < 0 or not all(bound is None or 0 <= bound < float("inf") for bound in (atol, rtol)):
        raise BadInput("--seed, --atol and --rtol must be finite and not negative.")
    original, other, skipped = _choose_files(reference, candidate, runtime)
    with ExitStack() as stack:
        log.info("Loading %s", other)
        require_file(original, "the original ONNX model")
        require_file(other, "an engine or an ONNX model")
        side = stack.enter_context(_open_candidate(other, runtime, trust_engine))

        truth = stack.enter_context(
            open_reference(lambda: standard_model(original), str(original), side.metadata)
        )
        tolerance = Tolerance.of(side.precision, atol, rtol)
        feeds = _feeds(truth.model, inputs, shapes, seed, side)
        cases = tuple(
            _compare_case(title, feed, truth, side, tolerance) for title, feed in feeds.items()
        )
    verdicts = {case.verdict for case in cases}
    verdict: Verdict = (
        "differ" if "differ" in verdicts else "pass" if "pass" in verdicts else "inconclusive"
    )
    return CompareResult(
        verdict,
        original,
        other,
        side.is_engine,
        skipped,
        side.precision,
        tolerance.rtol,
        atol,
        cases,
    )


def _choose_files(
    reference: PathLike | None, candidate: PathLike | None, runtime: str | None
) -> tuple[Path, Path, str | None]:
    """The reference, the candidate, and why that is not the engine if there is one."""
    if reference is not None and candidate is not None:
        return Path(reference), Path(candidate), None
    state = last_state()
    if state is None:
        raise BadInput(
            "Nothing has been rewritten or built in this folder. "
            "Name a reference model and a candidate."
        )
    source, model = state.fresh_models()
    if reference is not None and not state.source.is_of(Path(reference)):
        raise BadInput(
            f"The last step in this folder started from {source}. "
            f"Name a candidate after {reference}."
        )
    if candidate is not None:
        return source, Path(candidate), None
    if state.engine is None:
        return source, model, None
    engine = state.engine.fresh_path("trtsurgeon build")
    needed = runtime or state.runtime or ""
    obstacle = why_it_cannot_run(needed)
    if obstacle is None and needed not in installed_runtimes():
        obstacle = "The TensorRT that built it is not installed."
    if obstacle is None:
        return source, engine, None
    if source == model:
        raise MachineLacks(f"{engine} cannot run here. {obstacle}")
    return source, model, f"{engine} was not run. {obstacle}"


def _open_candidate(
    path: Path, runtime: str | None, trusted: bool
) -> AbstractContextManager[Candidate]:
    if not is_engine(path):
        return onnx_candidate(path)
    return engine_candidate(*find_engine(path, runtime, trusted))


def _feeds(
    model: Model,
    inputs: PathLike | Mapping[str, Any] | None,
    shapes: ShapesLike,
    seed: int,
    side: Candidate,
) -> dict[str, Tensors]:
    wanted = model.graph.fed_inputs
    if inputs is None:
        sizes = side.shapes | checked_shapes(shapes, "--shapes", wanted)
        return {f"seed {seed}": generate_inputs(model, sizes, seed)}
    return given_inputs(inputs, shapes, wanted)


def _compare_case(
    title: str, feed: Tensors, truth: Reference, side: Candidate, tolerance: Tolerance
) -> Case:
    log.info("Running both sides on %s", title)
    expected = truth.run(feed)
    found = side.outputs_like(expected, feed)
    with closing(truth.variants(feed, side.precision)) as variants:
        outputs = judge(expected, found, truth.layout(feed, expected), tolerance, variants)
    if any(output.status in ("differs", "missing") for output in outputs):
        return Case(title, "differ", tuple(outputs))
    detections = [output.status == "empty" for output in outputs if output.rows]
    others = [output.status == "empty" for output in outputs if not output.rows]
    # Beside padded rows, only a count of zero may show that nothing was found.
    is_empty = (all(detections) or any(others)) if detections else all(others)
    return Case(title, "inconclusive" if is_empty else "pass", tuple(outputs))
