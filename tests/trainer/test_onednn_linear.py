import pytest
import torch

from sgg.trainer.layers.linear import OneDnnLinear


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("count", [0, 5, 256, 5500])
@pytest.mark.parametrize("bias", [True, False])
def test_a_layer_computed_in_blocks_equals_the_plain_one(count, bias):
    layer, rows = torch.nn.Linear(256, 128, bias), torch.randn(count, 512)[:, ::2]
    with torch.no_grad(), OneDnnLinear():
        found = layer(rows)
    torch.testing.assert_close(found, layer(rows), rtol=1e-4, atol=1e-5)
