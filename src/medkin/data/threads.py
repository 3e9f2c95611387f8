"""Decoding on all cores."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context

import torch

from medkin.devices import usable_threads


def in_threads[T, R](job: Callable[[T], R], inputs: Sequence[T], together: int = 1) -> Iterator[R]:
    """`map` on this process's cores, holding only a few results at a time. Quick jobs go several `together`."""
    before, threads = torch.get_num_threads(), usable_threads()
    waiting: deque[Future[list[R]]] = deque()
    try:
        # Each job keeps to one core, or the jobs' own threads would fight over all of them.
        with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            for start in range(0, len(inputs), together):
                waiting.append(pool.submit(copy_context().run, list, map(job, inputs[start : start + together])))
                if len(waiting) > 2 * threads:
                    yield from waiting.popleft().result()
            while waiting:
                yield from waiting.popleft().result()
    finally:
        torch.set_num_threads(before)
