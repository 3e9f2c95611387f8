"""Decoding on all cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")


def in_threads(job: Callable[[T], R], inputs: Iterable[T]) -> Iterator[R]:
    """`map` on torch's number of threads, holding only a few results at a time."""
    threads = torch.get_num_threads()
    waiting: deque[Future[R]] = deque()
    try:
        # Each job keeps to one core, or the jobs' own threads would fight over all of them.
        with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            for value in inputs:
                waiting.append(pool.submit(job, value))
                if len(waiting) > 2 * threads:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
    finally:
        torch.set_num_threads(threads)
