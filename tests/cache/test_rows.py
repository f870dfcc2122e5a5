import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from sgg.cache.rows import pack, unpack

LIMIT = 2.0**100
VALUES = arrays(
    np.float32, st.tuples(st.integers(0, 4), st.integers(1, 9)), elements=st.floats(-LIMIT, LIMIT, width=32)
)


@pytest.mark.parametrize(("dtype", "error"), [("int8", 0.501 / 127), ("float16", 2**-11)])
@given(values=VALUES)
def test_rows_return_within_half_a_step_of_their_own_scale(dtype, error, values):
    packed = pack(torch.from_numpy(values), dtype)
    assert packed.numpy().dtype == dtype
    found = unpack(packed).numpy()
    assert found.shape == values.shape
    assert (np.abs(found - values) <= error * np.abs(values).max(1, keepdims=True) + 1e-30).all()


def test_float16_rows_hold_values_beyond_the_range_of_float16():
    values = torch.tensor([[1e6, -70_000.0, 500.0]])
    torch.testing.assert_close(unpack(pack(values, "float16")), values, rtol=1e-3, atol=0)
