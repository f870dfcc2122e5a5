import pytest
import torch

from sgg.trainer.layers.dropout import Dropout


def test_dropout_drops_its_share_keeps_the_mean_and_follows_torchs_seed():
    layer, ones, masks = Dropout(0.25), torch.ones(301, 333), []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        masks.append(layer(ones))
    assert masks[0].unique().tolist() == pytest.approx([0, 1 / 0.75])
    assert (masks[0] == 0).float().mean() == pytest.approx(0.25, abs=0.005)
    assert torch.equal(masks[0], masks[1]) and not torch.equal(masks[0], masks[2])
    assert torch.equal(layer.eval()(ones), ones)
