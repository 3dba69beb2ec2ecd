"""Which windows are tested, so that every length is covered at a constant cost per score.

Every 2^j scores, the windows of 8 to 15 times 2^j scores are tested. That is 19 tests a score on
average, and it needs the running sums at only 8 earlier places for each doubling of the history.
"""

import numpy as np

from .arrays import Array

SHORTEST = 5
_STEPS = np.arange(8, 16)


def windows(first: int, done: int, last: int) -> tuple[Array, Array]:
    """The starts and ends of the windows that end after `done`, up to `last`."""
    every = np.arange(done + 1, last + 1)
    starts, ends = [np.full(len(every), first)], [every]
    for level in range(max((last - first) // 8, 1).bit_length()):
        stride = 1 << level
        if len(due := every[-(done + 1) % stride :: stride]):
            lengths = _STEPS * stride if level else np.arange(SHORTEST, 16)
            starts.append((due[:, None] - lengths).ravel())
            ends.append(due.repeat(len(lengths)))
    start, end = np.concatenate(starts), np.concatenate(ends)
    usable = (start >= first) & (end - start >= SHORTEST)
    return start[usable], end[usable]


def still_needed(marks: Array, first: int, now: int) -> Array:
    """Which of these places a later window can start at."""
    places = marks.astype(np.int64)
    needed: Array = (places == first) | (places > first) & (now - places < 16 * (places & -places))
    return needed
