"""Index arithmetic for groups of unequal length kept as flat rows, such as the boxes of many images."""

import numpy as np


def offsets(counts: np.ndarray | list[int]) -> np.ndarray:
    """[2, 3] to [0, 2, 5]: group g has rows offsets[g] to offsets[g + 1]."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def owners(counts: np.ndarray) -> np.ndarray:
    """[2, 3] to [0, 0, 1, 1, 1]: each row's group."""
    return np.repeat(np.arange(len(counts)), counts)


def owners_of(group_offsets: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The groups of these rows."""
    return np.searchsorted(group_offsets, rows, "right") - 1


def positions(counts: np.ndarray) -> np.ndarray:
    """[2, 3] to [0, 1, 0, 1, 2]: each row's place in its group."""
    starts = offsets(counts)
    return np.arange(starts[-1]) - np.repeat(starts[:-1], counts)


def rows_of(group_offsets: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the chosen groups, and how many each has."""
    starts = group_offsets[groups]
    counts = group_offsets[groups + 1] - starts
    return np.repeat(starts, counts) + positions(counts), counts


def ordered_pairs(counts: np.ndarray) -> np.ndarray:
    """[pairs, 2]: every ordered pair of two different rows of one group, in row-major order."""
    partners = np.repeat(counts - 1, counts)
    first = owners(partners)
    second = np.repeat(np.repeat(offsets(counts)[:-1], counts), partners) + positions(partners)
    return np.stack([first, second + (second >= first)], axis=1)


def shuffled_ranks(groups: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Each row's rank within its group, by a key in [0, 1). With random keys, `rank < n` draws n from each group."""
    ranks = np.empty(len(groups), np.int64)
    ranks[np.argsort(groups + keys)] = positions(np.bincount(groups))
    return ranks
