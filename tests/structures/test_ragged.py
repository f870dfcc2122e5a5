import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sgg.structures import ragged

counts = st.lists(st.integers(0, 6), max_size=6).map(lambda values: np.array(values, np.int64))


@given(counts)
def test_ordered_pairs_equal_a_double_loop(counts):
    starts = ragged.offsets(counts)
    groups = [range(starts[g], starts[g + 1]) for g in range(len(counts))]
    assert ragged.ordered_pairs(counts).tolist() == [[i, j] for rows in groups for i in rows for j in rows if i != j]


@given(counts, st.integers(0, 99))
def test_shuffled_ranks_order_each_group_by_its_keys(counts, seed):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(ragged.owners(counts))
    keys = rng.random(len(groups))
    expected = [sum((groups == group) & (keys < key)) for group, key in zip(groups, keys, strict=True)]
    assert ragged.shuffled_ranks(groups, keys).tolist() == expected
