from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trtsurgeon.compare import polygraphy_files
from trtsurgeon.compare.candidates import (
    Candidate,
    common_precision,
    recorded_candidate,
)
from trtsurgeon.compare.cases import Case, Tally, Trial, judge
from trtsurgeon.compare.end_to_end import FrameReference
from trtsurgeon.compare.polygraphy_func import CompareFunc
from trtsurgeon.compare.reference import open_reference
from trtsurgeon.compare.results import Verdict
from trtsurgeon.compare.tolerance import Tolerance
from trtsurgeon.diagnose.locating import search
from trtsurgeon.diagnose.locating.search import Fault
from trtsurgeon.diagnose.sides import (
    choose_sides,
    open_candidate,
    read_recorded,
    shapes_of_idle_engine,
    why_skipped,
)
from trtsurgeon.errors import BadInput
from trtsurgeon.files import PathLike, check_output, require_file
from trtsurgeon.heads import Overrides
from trtsurgeon.heads.choices import Choices, Numbers, first_flag, flag
from trtsurgeon.inputs.frames import photo_frames, tensor_frames
from trtsurgeon.inputs.samples import Inputs, Sample, image_samples, tensor_samples
from trtsurgeon.lowering.profiles import Lengths, ShapesLike
from trtsurgeon.pipeline import FRAMES
from trtsurgeon.progress import log
from trtsurgeon.rules.half_boxes import LIFTED_KEY
from trtsurgeon.rules.standard import standard_model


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
    skipped_files: tuple[Path, ...] = ()  # in the folder of images, and not images
    fault: Fault | None = None  # with `locate`, in the first case that differs
    report: Path | None = None
    reason: str | None = None  # why the verdict is inconclusive
    heads: tuple[str, ...] = ()  # how the outputs were read
    limits: str = ""  # every tolerance, in words
    saved: tuple[Path, ...] = ()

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
    mean: Numbers = None,
    std: Numbers = None,
    pixel_max: int | None = None,
    bgr: bool | None = None,
    resize: str | None = None,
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
) -> CompareResult:
    """Check an engine, an ONNX model or saved outputs against onnxruntime on the reference model.

    What is left out is taken from the last steps in this folder. `inputs` is a file or a mapping
    of arrays; without it, inputs are generated from `seed`, in `shapes` where the model's vary.
    `images` is a photo or a folder of them, which are prepared as the model's library does it,
    unless the six arguments after it say otherwise. `locate`
    finds where a difference starts. `report` names an HTML page to write. `head` and `box_format`
    correct how the outputs are read.
    """
    if seed < 0:
        raise BadInput("--seed must be 0 or more.")
    tolerance = Tolerance(precision or "fp32", atol, rtol, box_tol, score_tol, mask_iou, min_score)
    overrides = Overrides.parse(head, box_format)
    if letterbox and resize not in (None, "letterbox"):
        raise BadInput("--letterbox is short for --resize letterbox. Leave out one of the two.")
    resize = "letterbox" if letterbox else resize
    choices = Choices(resize=resize, bgr=bgr, pixel_max=pixel_max, mean=mean, std=std)
    photos, strays = _find_photos(images, choices)
    files = choose_sides(reference, candidate, runtime)
    original, other = files.reference, files.candidate
    require_file(original, "the original ONNX model")
    recorded = read_recorded(other, runner, locate, has_inputs=inputs is not None or bool(photos))
    read = [original, other, *photos, *([Path(inputs)] if isinstance(inputs, str | Path) else [])]
    page = _check_target(report, "--report", (".html", ".htm"), read)
    inputs_file = _check_target(save_inputs, "--save-inputs", (".json",), read)
    read += [inputs_file] if inputs_file else []
    outputs_file = _check_target(save_outputs, "--save-outputs", (".json",), read)
    if page is not None:
        from trtsurgeon.compare.report import draw, write_report  # slow to import

    with ExitStack() as stack:
        log.info("Loading %s", other)
        side, recipe = (
            stack.enter_context(open_candidate(files, locate, runtime, trust_engine))
            if recorded is None
            else (recorded_candidate(other, recorded), None)
        )
        network = stack.enter_context(
            open_reference(
                lambda: standard_model(original, side.metadata),
                str(original),
                side.metadata,
                overrides,
            )
        )
        if LIFTED_KEY in side.metadata:
            log.warning(
                "`replace` moved the box arithmetic from FP16 to FP32, so the reference gets the "
                "same change."
            )
        tolerance = replace(tolerance, precision=precision or common_precision(network.model, side))
        usual = side.shapes or shapes_of_idle_engine(files)
        if framed := FrameReference.of(network, side.metadata):
            _refuse_for_frames(choices.given | {"head": head, "box_format": box_format})
            samples = _frame_samples(framed, side, photos, inputs, shapes, usual, seed)
        elif photos:
            samples = image_samples(network.model, photos, choices, inputs, shapes, usual)
        else:
            samples = tensor_samples(network.model, inputs, shapes, usual, seed)
        truth = framed or network
        tally, heads, figures, fault = Tally(), dict[tuple[str, ...], str](), [], None
        feeds, outputs = [], []
        for sample in samples:
            log.info("Running both sides on %s", sample.title)
            expected = truth.run(sample.feed)
            if box_format and page is None and not any(h.field("box") for h in expected.heads):
                raise BadInput(
                    "No output is read as boxes, so --box-format only applies with --report or "
                    "with a --head that names them."
                )
            found = side.run(sample.feed)
            findings = judge(expected, found, side, tolerance)
            case = tally.add(sample.title, findings)
            for each in expected.heads:
                if tuple(each.outputs) not in heads or case.verdict != "inconclusive":
                    heads[tuple(each.outputs)] = each.describe()
            feeds += [sample.feed] if inputs_file else []
            outputs += (
                [(expected.outputs, side.like(expected.outputs, found)[0])] if outputs_file else []
            )
            if page is not None:
                figures.append(draw(sample.pictures, findings.pairings))
            if locate and fault is None and case.verdict == "differ":
                trial = Trial(truth, sample.feed, tolerance)
                fault = search.locate(original, recipe.model if recipe else other, recipe, trial)
    if recorded is not None and len(recorded) > len(tally.cases):
        raise BadInput(
            f"{other} holds {len(recorded)} sets of outputs, and the inputs only "
            f"{len(tally.cases)}. Give the --inputs that they were made from."
        )
    verdict, reason = tally.verdict()
    result = CompareResult(
        verdict=verdict,
        reference=original,
        candidate=other,
        engine_ran=side.engine is not None,
        engine_skipped=why_skipped(files, recipe),
        precision=tolerance.precision,
        rtol=tolerance.relative,
        atol=atol,
        cases=tuple(tally.cases),
        skipped_files=tuple(strays),
        fault=fault,
        report=page,
        reason=reason,
        heads=tuple(heads.values()),
        limits=tolerance.describe(bool(heads)),
        saved=tuple(filter(None, (inputs_file, outputs_file))),
    )
    if inputs_file is not None:
        polygraphy_files.write_inputs(inputs_file, feeds)
    if outputs_file is not None:
        polygraphy_files.write_results(outputs_file, outputs)
    if page is not None:
        write_report(page, result, figures)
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
    tolerance = Tolerance(precision, atol, rtol, box_tol, score_tol, mask_iou, min_score)
    require_file(Path(reference), "the original ONNX model")
    return CompareFunc(Path(reference), inputs, tolerance, Overrides.parse(head, box_format))


def _refuse_for_frames(flags: Mapping[str, Any]) -> None:
    if given := next((name for name, value in flags.items() if value), None):
        raise BadInput(
            f"An end-to-end model prepares its frames and reads its head itself. Leave out "
            f"{flag(given)}."
        )


def _frame_samples(
    truth: FrameReference,
    side: Candidate,
    photos: list[Path],
    inputs: Inputs,
    shapes: ShapesLike,
    usual: dict[str, Lengths],
    seed: int,
) -> Iterator[Sample]:
    if not photos:
        return tensor_frames(truth.pipeline, truth.batch, inputs, shapes, usual, seed)
    if inputs is not None or shapes:
        raise BadInput(
            "An end-to-end model takes each photo at its own size. With --images, leave out "
            "--inputs and --shapes."
        )
    batch = truth.batch if isinstance(truth.batch, int) else usual.get(FRAMES, [1])[0]
    profile = side.engine.inputs[0].profile if side.engine else None
    return photo_frames(photos, truth.pipeline, batch, profile)


def _find_photos(images: PathLike | None, choices: Choices) -> tuple[list[Path], list[Path]]:
    if images is not None:
        from trtsurgeon.inputs.image_files import find_images  # Pillow is slow to import

        return find_images(Path(images))
    if choices.given:
        raise BadInput(f"{first_flag(choices.given)} only applies with --images. Add that.")
    return [], []


def _check_target(
    target: PathLike | None, flag: str, suffixes: tuple[str, ...], read: list[Path]
) -> Path | None:
    if target is None:
        return None
    path = Path(target)
    # This also keeps it from taking the place of weights.
    if path.suffix.lower() not in suffixes:
        raise BadInput(f"For {flag}, name a file that ends in {suffixes[0]}, not {path}.")
    check_output(path, read, flag)
    return path
