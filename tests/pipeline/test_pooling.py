import torch
from hypothesis import given
from hypothesis import strategies as st

from sgg.pipeline.features.pooling import SummedAreas
from tests.pipeline.samples import slow_pool


@st.composite
def spans(draw, cells):
    low = draw(st.integers(0, 64 * cells - 1))
    return low / 64, draw(st.integers(low + 1, 64 * cells)) / 64


@given(st.data(), st.integers(1, 9), st.integers(1, 9), st.integers(1, 7))
def test_pooling_equals_weighing_each_cell_by_its_overlap(data, height, width, grid):
    maps = torch.randn(2, 3, height, width, generator=torch.Generator().manual_seed(0))
    (x1, x2), (y1, y2), image = data.draw(spans(width)), data.draw(spans(height)), data.draw(st.integers(0, 1))
    pooled = SummedAreas(maps).pool(torch.tensor([image]), torch.tensor([[x1, y1, x2, y2]]), grid)
    torch.testing.assert_close(pooled[0], slow_pool(maps[image], (x1, y1, x2, y2), grid), atol=2e-3, rtol=0)


def test_a_one_pixel_box_far_from_the_origin_loses_nothing_to_cancellation():
    maps = torch.randn(1, 4, 50, 84, generator=torch.Generator().manual_seed(0)) + torch.linspace(90, 110, 84)
    box = [60.5, 48.96875, 60.5625, 49.03125]
    pooled = SummedAreas(maps).pool(torch.tensor([0]), torch.tensor([box]), 4)
    torch.testing.assert_close(pooled[0], slow_pool(maps[0], box, 4), atol=5e-3, rtol=0)


def test_a_box_without_area_or_past_the_edge_takes_the_nearest_cell():
    maps = torch.arange(6.0).view(1, 1, 2, 3)
    boxes = torch.tensor([[1.5, 0.5, 1.5, 0.5], [3, 2, 9, 9], [-4, -4, 0, 0]])
    pooled = SummedAreas(maps).pool(torch.zeros(3, dtype=torch.long), boxes, 1)
    torch.testing.assert_close(pooled, torch.tensor([[1.0], [5.0], [0.0]]))
