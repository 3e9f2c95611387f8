"""Work shared between processes. With one process, each function does the plain thing."""

from collections.abc import Callable
from typing import Any

import torch.distributed as dist

from medkin.errors import UserError


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def gather[T](value: T) -> list[T]:
    """Every process's value, in rank order, on every process."""
    if world_size() == 1:
        return [value]
    values: list[Any] = [None] * world_size()
    dist.all_gather_object(values, value)
    return values


def on_every_process[T](job: Callable[[], T]) -> T:
    """This process's result of `job`. If any process refuses, all do, so that none is left waiting."""
    refusal = None
    try:
        result = job()
    except UserError as error:
        refusal = error
    if refusal := next(filter(None, gather(refusal)), None):
        raise refusal
    return result


def on_first_process[T](job: Callable[[], T]) -> T:
    """Run `job` on the first process, and give all of them its result or its refusal."""
    outcome: list[Any] = [None]
    if rank() == 0:
        try:
            outcome = [job()]
        except UserError as error:
            outcome = [error]
    if world_size() > 1:
        dist.broadcast_object_list(outcome, src=0)
    if isinstance(outcome[0], UserError):
        raise outcome[0]
    return outcome[0]
