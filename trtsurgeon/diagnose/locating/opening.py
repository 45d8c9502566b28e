"""Opening the candidate of `compare`, with what --locate needs to know of its build."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from trtsurgeon.diagnose.locating.half import simulate_half
from trtsurgeon.diagnose.locating.recipe import Recipe
from trtsurgeon.runners.candidates import Candidate, engine_candidate, onnx_candidate
from trtsurgeon.runners.compared_files import ComparedFiles
from trtsurgeon.runtime.engine_files import find_engine
from trtsurgeon.runtime.loading import is_engine


@contextmanager
def open_candidate(
    files: ComparedFiles, locate: bool, runtime: str | None, trusted: bool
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
        with simulate_half(recipe.staged(), recipe.half) as with_fp32:
            yield with_fp32(()), recipe
    else:
        with onnx_candidate(path) as side:
            yield side, recipe


def why_skipped(files: ComparedFiles, recipe: Recipe | None) -> str | None:
    if files.why_idle is None or recipe is None or not recipe.half:
        return files.why_idle
    caveat = (
        ", without any --keep-fp32 that it was built with" if recipe.note.keep_fp32 is None else ""
    )
    return f"{files.why_idle} Its FP16 was simulated on the CPU{caveat}."
