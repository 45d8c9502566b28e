"""`compare`: checking an engine or a model against the original in onnxruntime."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from typing_extensions import Unpack

from trtsurgeon.compare.conforming import common_precision, like_reference
from trtsurgeon.compare.reference import Reference
from trtsurgeon.compare.results import Case, Detections, Verdict
from trtsurgeon.compare.saving import SavedFiles
from trtsurgeon.compare.tolerance import Tolerance
from trtsurgeon.compare.verdict import Judge
from trtsurgeon.diagnose import locate as locating
from trtsurgeon.diagnose.recipe import open_candidate
from trtsurgeon.errors import BadInput
from trtsurgeon.files import PathLike, require_file
from trtsurgeon.heads import Overrides
from trtsurgeon.heads.choices import Choices, PixelOptions
from trtsurgeon.inputs import polygraphy_files
from trtsurgeon.inputs.choosing import Source
from trtsurgeon.inputs.samples import Inputs
from trtsurgeon.lowering.profiles import ShapesLike
from trtsurgeon.progress import log
from trtsurgeon.rules.half_boxes import LIFTED_KEY
from trtsurgeon.runners.candidates import recorded_candidate
from trtsurgeon.runners.compared_files import choose_files, read_recorded, shapes_of_idle_engine
from trtsurgeon.sources.photos import find_images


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
    detections: tuple[Detections, ...] = ()  # each head's, over all cases
    skipped_files: tuple[Path, ...] = ()  # in the folder of images, and not images
    fault: locating.Fault | None = None  # with `locate`, in the case that differs most
    report: Path | None = None
    reason: str | None = None  # why it is inconclusive, or why strays are more than rounding
    heads: tuple[str, ...] = ()  # how the outputs were read
    limits: str = ""  # every tolerance, in words
    saved: tuple[Path, ...] = ()
    preparation: str | None = None  # of the first photo or drawn scene

    @property
    def how_it_ran(self) -> str:
        if polygraphy_files.is_results(self.candidate):
            return "as saved"
        return "on the GPU" if self.engine_ran else "in onnxruntime on the CPU"

    @property
    def exit_code(self) -> int:
        return {"pass": 0, "differ": 1, "inconclusive": 3}[self.verdict]


def compare(
    reference: PathLike | None = None,
    candidate: PathLike | None = None,
    *,
    inputs: Inputs = None,
    shapes: ShapesLike = None,
    seed: int = 0,
    images: PathLike | None = None,
    letterbox: bool = False,
    atol: float | None = None,
    rtol: float | None = None,
    locate: bool = False,
    report: PathLike | None = None,
    box_format: str | None = None,
    runtime: str | None = None,
    trust_engine: bool = False,
    precision: str | None = None,
    box_tol: float | None = None,
    score_tol: float | None = None,
    mask_iou: float | None = None,
    min_score: float | None = None,
    head: str | Iterable[str] | None = None,
    save_inputs: PathLike | None = None,
    save_outputs: PathLike | None = None,
    runner: str | None = None,
    **options: Unpack[PixelOptions],
) -> CompareResult:
    """Check an engine, an ONNX model or saved outputs against onnxruntime on the reference model.

    What is left out is taken from the last steps in this folder. `inputs` is a file or a mapping
    of arrays. `images` is a photo or a folder of them, which are prepared as the model's library
    does it, unless `letterbox` or the `options` say otherwise. Without either, pictures are drawn
    or arrays generated from `seed`, in `shapes` where the model's vary. `locate` finds where a
    difference starts. `report` names an HTML page to write. `head` and `box_format` correct how
    the outputs are read.
    """
    if seed < 0:
        raise BadInput("--seed must be 0 or more.")
    tolerance = Tolerance(precision or "fp32", atol, rtol, box_tol, score_tol, mask_iou, min_score)
    overrides = Overrides.parse(head, box_format)
    if letterbox and options.get("resize") not in (None, "letterbox"):
        raise BadInput("--letterbox is short for --resize letterbox. Leave out one of the two.")
    choices = Choices.of({**options, "resize": "letterbox"} if letterbox else options, PixelOptions)
    photos, not_images = ([], []) if images is None else find_images(Path(images))
    files = choose_files(reference, candidate, runtime)
    reference, candidate = files.reference, files.candidate
    require_file(reference, "the original ONNX model")
    has_inputs = inputs is not None or bool(photos)
    recorded = read_recorded(candidate, runner, locate, has_inputs)
    read = [reference, candidate, *photos]
    read += [Path(inputs)] if isinstance(inputs, str | Path) else []
    with ExitStack() as stack:
        saved = SavedFiles(report, save_inputs, save_outputs, read, stack)
        log.info("Loading %s", candidate)
        candidate_side, recipe, why_skipped = (
            stack.enter_context(open_candidate(files, locate, runtime, trust_engine))
            if recorded is None
            else (recorded_candidate(candidate, recorded), None, None)
        )
        reference_side = Reference(reference, candidate_side.metadata, overrides)
        if reference_side.frames and (head or box_format):
            given = "--head" if head else "--box-format"
            raise BadInput(f"An end-to-end model reads its head itself. Leave out {given}.")
        if LIFTED_KEY in candidate_side.metadata:
            log.warning(
                "`replace` moved the box arithmetic from FP16 to FP32, so the reference gets the "
                "same change."
            )
        precision = precision or common_precision(reference_side.model, candidate_side)
        tolerance, engine = replace(tolerance, precision=precision), candidate_side.engine
        judge, heads, failing = Judge(tolerance), dict[tuple[str, ...], str](), None
        source = Source(
            photos,
            inputs,
            shapes,
            seed,
            choices,
            usual=candidate_side.shapes or shapes_of_idle_engine(files),
            profile=engine.inputs[0].profile if engine and engine.inputs else None,
            compared=lambda: judge.detections,
            guess=reference_side.guess,
        )
        done = 0
        preparation = reference_side.frames.preparation if reference_side.frames else None
        for number, sample in enumerate(source.samples(reference_side.model, reference_side.added)):
            log.info("Comparing on %s", sample.title, extra={"steps": (done, len(photos))})
            expected = reference_side.run(sample.feed)
            preparation = preparation or sample.preparation
            if box_format and report is None and not any(h.field("box") for h in expected.heads):
                raise BadInput(
                    "No output is read as boxes, so --box-format only applies with --report or "
                    "with a --head that names them."
                )
            found = candidate_side.run(sample.feed)
            found, faults = like_reference(candidate_side, expected.outputs, found)
            findings = judge.add(sample.title, expected, found, faults)
            # Its numbers settle a reading only where there are some.
            has_detections = any(each.reference for each in findings.detections)
            for each in expected.heads:
                if has_detections or tuple(each.outputs) not in heads:
                    heads[tuple(each.outputs)] = each.describe()
            done += 1 if reference_side.frames else len(sample.pictures)
            saved.add(sample, expected.outputs, found, findings)
            if locate and judge.suspect == number:
                failing = locating.FailingInputs(sample.feed, expected, tolerance)
        decision, fault = judge.decide(), None
        if recorded is not None and len(recorded) > len(decision.cases):
            raise BadInput(
                f"{candidate} holds {len(recorded)} sets of outputs, and the inputs only "
                f"{len(decision.cases)}. Give the --inputs that they were made from."
            )
        if failing and decision.verdict == "differ":
            model = recipe.model if recipe else candidate
            failing = replace(failing, drifts=decision.drifts)
            fault = locating.locate(reference, model, recipe, failing)
        result = CompareResult(
            verdict=decision.verdict,
            reference=reference,
            candidate=candidate,
            engine_ran=engine is not None,
            engine_skipped=why_skipped,
            precision=tolerance.precision,
            rtol=tolerance.relative,
            atol=atol,
            cases=decision.cases,
            detections=decision.detections,
            skipped_files=tuple(not_images),
            fault=fault,
            report=saved.report,
            reason=decision.reason,
            heads=tuple(heads.values()),
            limits=tolerance.describe(bool(heads)),
            saved=tuple(filter(None, (saved.inputs, saved.outputs))),
            preparation=preparation.describe() if preparation else None,
        )
        saved.write(result)
    return result


def compare_func(
    reference: PathLike,
    inputs: Inputs | Iterable[Mapping[str, Any]] = None,
    *,
    precision: str = "fp32",
    atol: float | None = None,
    rtol: float | None = None,
    box_tol: float | None = None,
    score_tol: float | None = None,
    mask_iou: float | None = None,
    min_score: float | None = None,
    head: str | Iterable[str] | None = None,
    box_format: str | None = None,
) -> Callable[[Any, Any], Mapping[str, bool]]:
    """`compare`'s judgement, as a `compare_func` for Polygraphy's `Comparator.compare_accuracy`.

    The first runner of each pair must be the `reference` model. `inputs` are those that the
    runners got, such as the data loader; without them no close call can be shown, and none is
    excused. An output that is inconclusive does not pass.
    """
    from trtsurgeon.compare.polygraphy_func import CompareFunc  # slow to import

    tolerance = Tolerance(precision, atol, rtol, box_tol, score_tol, mask_iou, min_score)
    require_file(Path(reference), "the original ONNX model")
    return CompareFunc(Path(reference), inputs, tolerance, Overrides.parse(head, box_format))
