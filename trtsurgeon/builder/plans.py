"""`build --plan fastest`: make each plan that may win, check it, time it, and keep the winner."""

from __future__ import annotations

import hashlib
import json
import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import platformdirs

import trtsurgeon
from trtsurgeon.builder.engines import Made
from trtsurgeon.errors import BadInput, MachineLacks, SurgeonError
from trtsurgeon.files import atomic_write
from trtsurgeon.graph import Model
from trtsurgeon.progress import log
from trtsurgeon.runtime.build_settings import MOST_AUX_STREAMS, BuildSettings
from trtsurgeon.runtime.machine import find_gpu, why_it_cannot_run

PLANS = ("fastest", "chain", "tensorrt")
_LEAST_CAPABILITY = (8, 0)
# They spare a YOLO up to a fifth of its time, so they are not tried against a chain far ahead.
_MOST_GAIN_OF_STREAMS = 1.5


@dataclass(frozen=True)
class PlanTime:
    plan: str
    aux_streams: int | None  # None leaves their number to TensorRT
    median_us: float | None
    rejected: str | None = None  # why it could not be kept


@dataclass(frozen=True)
class Outcome:
    made: Made
    times: tuple[PlanTime, ...] = ()
    remembered: bool = False  # an earlier build found the winner


@dataclass(frozen=True)
class Steps:
    """What needs TensorRT and a GPU. Each is given the path of an engine."""

    make: Callable[[BuildSettings, Path], Made]
    fault: Callable[[Made, Path], str | None]  # why its results cannot be trusted
    time: Callable[[Path], float]


def lacks_chains() -> bool:
    """Whether this machine's GPU is too old for them. With none, they still build."""
    gpu = find_gpu()
    return gpu is not None and gpu.capability < _LEAST_CAPABILITY


def choose_plan(wanted: str | None, fp16: bool, runtime: str) -> str:
    if wanted is None:
        return "tensorrt" if why_it_cannot_run(runtime) else "fastest"
    if wanted not in PLANS:
        raise BadInput(f"There is no plan {wanted!r}. Choose one of {', '.join(PLANS)}.")
    if wanted == "chain" and not fp16:
        raise BadInput("--plan chain computes in half. Add --fp16, or use --plan tensorrt.")
    if wanted == "chain" and lacks_chains():
        raise MachineLacks(
            f"--plan chain needs compute capability 8.0 or later, and this is a {find_gpu()}. "
            "Use --plan tensorrt."
        )
    if wanted == "fastest" and (reason := why_it_cannot_run(runtime)):
        raise MachineLacks(
            f"--plan fastest times engines, which cannot run here. {reason} "
            "--plan chain and --plan tensorrt build without running."
        )
    return wanted


@dataclass(frozen=True)
class Memory:
    """The winner for one architecture on one machine. Losing it costs only time."""

    path: Path

    @classmethod
    def of(cls, model: Model, settings: BuildSettings, tensorrt: str) -> Memory:
        """Weights and names are no part of the key, so a retrained model finds its winner."""
        layers = [
            (node.op, [dim if isinstance(dim, int) else None for dim in value.shape or ()])
            for node in model.graph.walk()
            for value in node.outputs
            if value.constant is None and not node.is_op("Constant", "Identity")
        ]
        key = repr((trtsurgeon.__version__, tensorrt, find_gpu(), settings.flags(), layers))
        name = f"{hashlib.sha256(key.encode()).hexdigest()}.json"
        return cls(platformdirs.user_cache_path("trtsurgeon") / "plans" / name)

    def recall(self, settings: BuildSettings) -> BuildSettings | None:
        with suppress(OSError, ValueError, TypeError, BadInput):
            winner = PlanTime(**json.loads(self.path.read_text()))
            if winner.plan in PLANS[1:]:
                return replace(settings, plan=winner.plan, aux_streams=winner.aux_streams)
        return None

    def keep(self, winner: PlanTime) -> None:
        with suppress(OSError, SurgeonError):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(self.path) as file:
                file.write(json.dumps(asdict(winner)).encode())


def keep_fastest(
    settings: BuildSettings, engine: Path, steps: Steps, memory: Memory | None
) -> Outcome:
    known = memory.recall(settings) if memory else None
    if known and known.plan == "tensorrt":
        return Outcome(steps.make(known, engine), remembered=True)
    with tempfile.TemporaryDirectory(prefix="trtsurgeon-") as folder, _each_warning_once():
        race = _Race(steps, Path(folder))
        chain = race.build(replace(settings, plan="chain", aux_streams=None))
        has_no_chain = chain.made is not None and not chain.made.has_chains
        if not has_no_chain:
            race.check(chain)
        if has_no_chain or (known and not chain.rejected):
            return Outcome(chain.keep_as(engine), remembered=not has_no_chain)
        race.time(chain)
        if not chain.rejected:
            log.warning(
                "The chain is built, and takes %.0f us. Building TensorRT's own layers to set "
                "against it, which can take minutes. --plan chain spares that wait.",
                chain.median_us,
            )
        native = race.time(race.build(replace(settings, plan="tensorrt")))
        if _may_gain_from_streams(native, chain):
            race.time(race.build(replace(native.settings, aux_streams=MOST_AUX_STREAMS)))

        timed = [entry for entry in race.entries if entry.median_us is not None]
        winner = min(timed, key=lambda entry: entry.median_us or 0.0, default=native)
        made, winner.rejected = winner.keep_as(engine), None  # the last resort needs no time
        if memory and chain in timed and native in timed:  # a failure may be one of these weights
            memory.keep(winner.result)
        return Outcome(made, tuple(entry.result for entry in race.entries))


@dataclass(frozen=True)
class Int8Times:
    int8_us: float
    fp16_us: float  # of the same layers without Q/DQ, as a chain


def time_against_half(
    settings: BuildSettings,
    engine: Path,
    make_unquantized: Callable[[BuildSettings, Path], Made],
    time: Callable[[Path], float],
) -> Int8Times | None:
    """The INT8 engine stays, since that is the model that was given."""
    with tempfile.TemporaryDirectory(prefix="trtsurgeon-") as folder:
        half = Path(folder, "fp16.engine")
        try:
            make_unquantized(replace(settings, fp16=True, plan="chain", aux_streams=None), half)
            return Int8Times(time(engine), time(half))
        except SurgeonError as error:
            log.warning("INT8 could not be timed against FP16. %s", error)
            return None


@dataclass(eq=False)
class _Entry:
    settings: BuildSettings
    path: Path
    made: Made | None = None
    error: SurgeonError | None = None  # of its build
    rejected: str | None = None
    median_us: float | None = None

    @property
    def result(self) -> PlanTime:
        return PlanTime(
            self.settings.plan, self.settings.aux_streams, self.median_us, self.rejected
        )

    def keep_as(self, engine: Path) -> Made:
        if self.made is None:
            assert self.error is not None
            raise self.error
        with self.path.open("rb") as built, atomic_write(engine) as file:
            shutil.copyfileobj(built, file)
        return self.made


@dataclass
class _Race:
    steps: Steps
    folder: Path
    entries: list[_Entry] = field(default_factory=list)

    def build(self, settings: BuildSettings) -> _Entry:
        streams = "" if settings.aux_streams is None else f"-{settings.aux_streams}-streams"
        entry = _Entry(settings, self.folder / f"{settings.plan}{streams}.engine")
        self.entries.append(entry)
        try:
            entry.made = self.steps.make(settings, entry.path)
        except SurgeonError as error:
            entry.error, entry.rejected = error, f"It does not build. {error}"
        return entry

    def check(self, entry: _Entry) -> None:
        if entry.made is not None:
            try:
                entry.rejected = self.steps.fault(entry.made, entry.path)
            except SurgeonError as error:
                entry.rejected = f"Its results could not be checked. {error}"

    def time(self, entry: _Entry) -> _Entry:
        if not entry.rejected:
            try:
                entry.median_us = self.steps.time(entry.path)
            except SurgeonError as error:
                entry.rejected = f"It could not be timed. {error}"
        return entry


def _may_gain_from_streams(native: _Entry, chain: _Entry) -> bool:
    if native.median_us is None or native.made is None or not native.made.target.aux_streams:
        return False
    is_near = chain.median_us is None or native.median_us < chain.median_us * _MOST_GAIN_OF_STREAMS
    return is_near and native.settings.aux_streams is None


@contextmanager
def _each_warning_once() -> Iterator[None]:
    """Each plan's build finds the same obstacles."""
    given: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        was_given = record.getMessage() in given
        given.add(record.getMessage())
        return record.levelno < logging.WARNING or not was_given

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)
