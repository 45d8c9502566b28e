from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from trtsurgeon.engine.engine_files import find_engine
from trtsurgeon.engine.machine import installed_runtimes, why_it_cannot_run
from trtsurgeon.engine.running import is_engine
from trtsurgeon.errors import BadInput, MachineLacks
from trtsurgeon.files import PathLike, check_output, require_file
from trtsurgeon.inputs.image_inputs import Numbers, Preprocessing
from trtsurgeon.inputs.samples import Inputs, image_samples, tensor_samples
from trtsurgeon.lowering.profiles import ShapesLike
from trtsurgeon.progress import log
from trtsurgeon.rules.standard import standard_model
from trtsurgeon.state import last_state
from trtsurgeon.verify.boxes import BOX_FORMATS
from trtsurgeon.verify.candidates import Candidate, engine_candidate, onnx_candidate
from trtsurgeon.verify.cases import Case, Trial, Verdict, compare_case, overall
from trtsurgeon.verify.locating import search
from trtsurgeon.verify.locating.half import simulate_half
from trtsurgeon.verify.locating.recipe import Recipe
from trtsurgeon.verify.locating.search import Fault
from trtsurgeon.verify.reference import open_reference
from trtsurgeon.verify.tolerance import Tolerance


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

    @property
    def exit_code(self) -> int:
        return {"pass": 0, "differ": 1, "inconclusive": 3}[self.verdict]


@dataclass(frozen=True)
class _Files:
    reference: Path
    candidate: Path
    idle_engine: Path | None = None  # of the last build, if the candidate stands in for it
    why_idle: str | None = None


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
    bgr: bool = False,
    letterbox: bool = False,
    atol: float | None = None,
    rtol: float | None = None,
    locate: bool = False,
    report: PathLike | None = None,
    box_format: str | None = None,
    runtime: str | None = None,
    trust_engine: bool = False,
) -> CompareResult:
    """Check an engine or an ONNX model against onnxruntime on the reference model.

    What is left out is taken from the last steps in this folder. `inputs` is a file or a mapping
    of arrays; without it, inputs are generated from `seed`, in `shapes` where the model's vary.
    `images` is a photo or a folder of them, which the five arguments after it prepare. `locate`
    finds where a difference starts. `report` names an HTML page to write.
    """
    if seed < 0 or not all(bound is None or 0 <= bound < float("inf") for bound in (atol, rtol)):
        raise BadInput("--seed, --atol and --rtol must be finite and not negative.")
    preprocessing = Preprocessing.of(mean, std, pixel_max, bgr, letterbox)
    photos, strays = _find_photos(images, preprocessing)
    files = _choose_files(reference, candidate, runtime)
    original, other = files.reference, files.candidate
    require_file(original, "the original ONNX model")
    require_file(other, "an engine or an ONNX model")
    page = _check_report(report, box_format, [original, other, *photos])
    if page is not None:
        from trtsurgeon.verify.report import draw, write_report  # slow to import

    with ExitStack() as stack:
        log.info("Loading %s", other)
        side, recipe = stack.enter_context(_open_candidate(files, locate, runtime, trust_engine))
        truth = stack.enter_context(
            open_reference(lambda: standard_model(original), str(original), side.metadata)
        )
        tolerance = Tolerance.of(side.precision, atol, rtol)
        samples = (
            image_samples(truth.model, photos, preprocessing, inputs, shapes, side.shapes)
            if photos
            else tensor_samples(truth.model, inputs, shapes, side.shapes, seed)
        )
        cases, figures, fault = [], [], None
        for sample in samples:
            log.info("Running both sides on %s", sample.title)
            case, pairings = compare_case(sample, truth, side, tolerance)
            cases.append(case)
            if page is not None:
                figures.append(draw(sample.pictures, pairings, box_format or BOX_FORMATS[0]))
            if locate and fault is None and case.verdict == "differ":
                trial = Trial(truth, sample.feed, side.precision, tolerance)
                fault = search.locate(original, recipe.model if recipe else other, recipe, trial)
    result = CompareResult(
        verdict=overall(cases),
        reference=original,
        candidate=other,
        engine_ran=side.engine is not None,
        engine_skipped=_why_skipped(files, recipe),
        precision=side.precision,
        rtol=tolerance.rtol,
        atol=atol,
        cases=tuple(cases),
        skipped_files=tuple(strays),
        fault=fault,
        report=page,
    )
    if page is not None:
        write_report(page, result, figures)
    return result


def _find_photos(
    images: PathLike | None, preprocessing: Preprocessing
) -> tuple[list[Path], list[Path]]:
    if images is not None:
        from trtsurgeon.inputs.image_files import find_images  # Pillow is slow to import

        return find_images(Path(images))
    if given := next((name for name, value in vars(preprocessing).items() if value), None):
        raise BadInput(f"--{given.replace('_', '-')} only applies with --images. Add that.")
    return [], []


def _check_report(report: PathLike | None, box_format: str | None, read: list[Path]) -> Path | None:
    if box_format not in (None, *BOX_FORMATS):
        raise BadInput(f"--box-format is one of {', '.join(BOX_FORMATS)}.")
    if report is None:
        if box_format is not None:
            raise BadInput("--box-format only applies with --report. Add that.")
        return None
    page = Path(report)
    # This also keeps the page from taking the place of weights or inputs.
    if page.suffix.lower() not in (".html", ".htm"):
        raise BadInput(f"--report writes a web page. Name one that ends in .html, not {page}.")
    check_output(page, read, "--report")
    return page


def _choose_files(
    reference: PathLike | None, candidate: PathLike | None, runtime: str | None
) -> _Files:
    if reference is not None and candidate is not None:
        return _Files(Path(reference), Path(candidate))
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
        return _Files(source, Path(candidate))
    if state.engine is None:
        return _Files(source, model)
    engine = state.engine.fresh_path("trtsurgeon build")
    needed = runtime or state.runtime or ""
    obstacle = why_it_cannot_run(needed)
    if obstacle is None and needed not in installed_runtimes():
        obstacle = "The TensorRT that built it is not installed."
    if obstacle is None:
        return _Files(source, engine)
    if source == model:
        raise MachineLacks(f"{engine} cannot run here. {obstacle}")
    return _Files(source, model, engine, f"{engine} was not run. {obstacle}")


@contextmanager
def _open_candidate(
    files: _Files, locate: bool, runtime: str | None, trusted: bool
) -> Iterator[tuple[Candidate, Recipe | None]]:
    """With `locate`, also the recipe of the engine, whose FP16 is simulated if it cannot run."""
    path = files.candidate
    if is_engine(path):
        with engine_candidate(*find_engine(path, runtime, trusted)) as side:
            yield side, Recipe.of(path, side.engine, files.reference) if locate else None
        return
    idle = files.idle_engine if locate else None
    recipe = Recipe.of(idle, None, files.reference) if idle else None
    if recipe is not None and recipe.half:
        with simulate_half(recipe.staged(), recipe.half) as keeping:
            yield keeping(()), recipe
    else:
        with onnx_candidate(path) as side:
            yield side, recipe


def _why_skipped(files: _Files, recipe: Recipe | None) -> str | None:
    if files.why_idle is None or recipe is None or not recipe.half:
        return files.why_idle
    caveat = ", as without --keep-fp32" if recipe.note.keep_fp32 is None else ""
    return f"{files.why_idle} Its FP16 was simulated{caveat}."
