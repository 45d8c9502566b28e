"""Polygraphy's results, as its --save-outputs writes them and --load-outputs reads them.

It is slow to import, and so is imported only for such a file.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trtsurgeon.errors import BadInput
from trtsurgeon.files import atomic_write
from trtsurgeon.graph import Array, Tensors

_OUR_RUNNERS = ["reference", "candidate"]


def is_results(path: Path) -> bool:
    return path.suffix.lower() == ".json" or (path.is_dir() and any(path.glob("*.json")))


def as_tensors(iteration: Any) -> Tensors:
    return {name: np.asarray(iteration[name]) for name in iteration.keys()}  # noqa: SIM118


def read_results(path: Path, runner: str | None) -> list[Tensors]:
    """One runner's outputs in each iteration."""
    from polygraphy.comparator import RunResults
    from polygraphy.logger import G_LOGGER

    try:
        with G_LOGGER.verbosity(G_LOGGER.CRITICAL + 1):  # it logs to standard output
            results = RunResults.concat(RunResults.load_streaming(str(path)))
        runs = {name: list(map(as_tensors, iterations)) for name, iterations in results}
    except Exception as error:  # json, numpy and Polygraphy share no base class
        raise BadInput(
            f"{path} holds no Polygraphy results. Write them with `polygraphy run --save-outputs`."
        ) from error
    if runner is None and (len(runs) == 1 or list(runs) == _OUR_RUNNERS):
        runner = list(runs)[-1]
    if runner not in runs:
        raise BadInput(
            f"{path} holds the results of {', '.join(map(repr, runs)) or 'no runner'}. "
            "Name one with --runner."
        )
    return runs[runner]


def write_results(path: Path, sides: Sequence[Sequence[Mapping[str, Array]]]) -> None:
    """`sides` has the reference's and the candidate's outputs for each set of inputs."""
    from polygraphy.comparator import IterationResult, RunResults

    results = RunResults()
    for place, runner in enumerate(_OUR_RUNNERS):
        runs = [IterationResult(dict(both[place]), runner_name=runner) for both in sides]
        results.append((runner, runs))
    write_json(path, results)


def write_json(path: Path, content: object) -> None:
    """Such as a list of inputs."""
    from polygraphy.json import to_json

    with atomic_write(path) as file:
        file.write(to_json(content).encode())
