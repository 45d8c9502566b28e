from __future__ import annotations

import multiprocessing
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")


def in_parallel(
    work: Callable[[str], Result], names: Sequence[str], workers: int | None = None
) -> dict[str, Result]:
    """Each name's result, each in a process. Failures are printed and left out."""
    workers = workers or len(os.sched_getaffinity(0))
    with ProcessPoolExecutor(workers, mp_context=multiprocessing.get_context("spawn")) as pool:
        jobs = {name: pool.submit(work, name) for name in names}
    for name, job in jobs.items():
        if job.exception():
            print(f"{name}: {job.exception()}", file=sys.stderr)
    return {name: job.result() for name, job in jobs.items() if not job.exception()}
