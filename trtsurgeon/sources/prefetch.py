"""Working on the next items in the background, such as decoding images while the model runs."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from queue import Empty, Queue
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

CORES = len(os.sched_getaffinity(0))


def prefetched(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int = min(CORES, 8)
) -> Generator[Result]:
    """`map` in threads. Unlike an executor's own, it runs only a few items ahead."""
    pool = ThreadPoolExecutor(threads)
    try:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            # One for one, so that the threads stay busy while the caller is.
            if len(pending) > 2 * threads or pending[0].done():
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


class Ahead(Iterator[Item]):
    """Runs a generator in a thread, at most `depth` items ahead. Its error is raised here."""

    def __init__(self, items: Generator[Item], depth: int) -> None:
        self._queue: Queue[tuple[Item] | None] = Queue(depth)
        self._errors: list[BaseException] = []
        self._is_over = False
        self._thread = threading.Thread(target=self._run, args=[items], daemon=True)
        self._thread.start()

    def __next__(self) -> Item:
        if self._is_over or (entry := self._queue.get()) is None:
            self.close()
            raise StopIteration
        return entry[0]

    def limit(self, depth: int) -> None:
        self._queue.maxsize = depth

    def close(self) -> None:
        """Waits for the item that is being made, and then for the generator's own closing."""
        self._is_over = True
        while self._thread.is_alive():
            with suppress(Empty):
                while True:
                    self._queue.get_nowait()
            self._thread.join(0.01)
        if self._errors:
            raise self._errors.pop()

    def _run(self, items: Generator[Item]) -> None:
        try:
            with closing(items):
                for item in items:
                    self._queue.put((item,))
                    if self._is_over:
                        break
        except BaseException as error:
            self._errors.append(error)
        self._queue.put(None)
