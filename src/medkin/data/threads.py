"""Decoding on all cores."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context, copy_context

import torch

from medkin.devices import usable_threads


def in_threads[T, R](job: Callable[[T], R], inputs: Sequence[T], together: int = 1) -> Iterator[R]:
    """`map` on this process's cores, holding only a few results at a time. Quick jobs go several `together`."""
    before, threads = torch.get_num_threads(), usable_threads()
    waiting: deque[Future[list[R]]] = deque()

    def some(context: Context, own: Sequence[T]) -> list[R]:
        return [context.run(job, one) for one in own]

    try:
        # Each job keeps to one core, or the jobs' own threads would fight over all of them.
        with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            for start in range(0, len(inputs), together):
                waiting.append(pool.submit(some, copy_context(), inputs[start : start + together]))
                if len(waiting) > 2 * threads:
                    yield from waiting.popleft().result()
            while waiting:
                yield from waiting.popleft().result()
    finally:
        torch.set_num_threads(before)
