"""The CPU's shortcuts through an R-CNN's backbone, against the plain computation."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sgg.pipeline.features.extractor import Extractor
from sgg.settings.sections import ExtractSettings
from tests.detectors import write_detector


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detector")
    return Extractor(ExtractSettings(**write_detector(folder)), folder, torch.device("cpu")).networks[0].backbone


@given(seed=st.integers(0, 2**16), aligned=st.booleans())
def test_pooling_from_the_tiles_under_small_boxes_equals_pooling_from_the_whole_map(backbone, seed, aligned):
    from torchvision.ops import roi_align

    from sgg.pipeline.networks.rcnn.pyramid import Pyramid

    generator = torch.Generator().manual_seed(seed)
    images, corners = torch.randn(2, 3, 160, 192, generator=generator), torch.rand(3, 2, generator=generator)
    corners = (corners * torch.tensor([210, 180]) - 10).clamp(torch.zeros(2), torch.tensor([191, 159]))
    rois = torch.cat(
        [torch.tensor([[0], [1], [1]]), corners, corners + 30 * torch.rand(3, 2, generator=generator) ** 3], 1
    )
    tiled, whole = Pyramid(backbone, images).for_pooling("p2", rois), backbone(images)["p2"]
    torch.testing.assert_close(Pyramid(backbone, images, tiled=False).for_pooling("p2", rois), whole)
    assert (tiled == 0).float().mean() > 0.4
    pooled = (roi_align(values, rois, 7, 1 / 4, aligned=aligned) for values in (tiled, whole))
    torch.testing.assert_close(*pooled, rtol=1e-4, atol=1e-4)
