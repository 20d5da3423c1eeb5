"""Decoding on several threads, in bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_batches(
    function: Callable[[Item], Result], items: Iterable[Item], size: int, ahead: bool = False
) -> Iterator[list[Result]]:
    """The results in order, `size` at a time. With `ahead`, the threads work on the next batch
    while the caller has this one."""
    remaining, threads = iter(items), torch.get_num_threads()
    with ThreadPoolExecutor(threads) as pool:

        def start() -> Iterator[list[Result]]:
            batch = list(islice(remaining, size))
            if len(batch) == 1 or (
                threads == 1 and not ahead
            ):  # a hand-over can take a millisecond
                return iter([list(map(function, batch))])
            # A task for each small photo would cost more than the threads save.
            run = -(-len(batch) // (2 * threads)) or 1
            runs = (batch[first : first + run] for first in range(0, len(batch), run))
            return pool.map(lambda some: list(map(function, some)), runs)

        started = start()
        while results := list(chain.from_iterable(started)):
            if ahead:
                started = start()
            yield results
            if not ahead:
                started = start()
