"""The forms that a CPU trains with, against those that evaluation and a GPU use, in value and in gradient."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import sgg
from sgg.trainer.layers import attention, recurrence
from sgg.trainer.layers.linear import Linear
from sgg.trainer.layers.recurrence import packed_states, padded_states
from tests.small import candidates

batches = given(
    counts=st.lists(st.integers(0, 6), min_size=1, max_size=5).filter(sum), padding=st.sampled_from([None, "cpu"])
)


def layout_of(counts, padding):
    torch.manual_seed(0)
    counts = np.array(counts)
    return candidates(np.ones((len(counts), 2)), counts, torch.rand(counts.sum(), 4).numpy()).batch(padding).layout


def assert_same_with_gradients(first, second, real, inputs):
    weights = torch.randn_like(first[:real])
    torch.testing.assert_close(first[:real], second[:real])
    assert first.isfinite().all()
    found, expected = (torch.autograd.grad((own[:real] * weights).sum(), inputs) for own in (first, second))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)


@batches
def test_the_packed_lstm_equals_torchs(counts, padding):
    graph = layout_of(counts, padding)
    directions = nn.ModuleList(nn.LSTM(3, 5, batch_first=True) for _ in range(2))
    rows = torch.randn(len(graph.boxes), 3, requires_grad=True)
    found, expected = (states(directions, rows, graph) for states in (packed_states, padded_states))
    assert_same_with_gradients(found, expected, sum(counts), [rows, *directions.parameters()])


@batches
def test_attention_over_the_packed_batch_equals_attention_within_each_image(counts, padding):
    graph = layout_of(counts, padding)
    projected = torch.randn(len(graph.boxes), 3 * 8, requires_grad=True)
    expected = [
        nn.functional.scaled_dot_product_attention(*own.unflatten(1, (3, 2, 4)).permute(1, 2, 0, 3)).transpose(0, 1)
        for own in projected[: sum(counts)].split(counts)
    ]
    found = attention.Attention(2)(projected, graph)
    assert_same_with_gradients(found, torch.cat(expected).flatten(1), sum(counts), [projected])


@batches
def test_pairs_are_laid_out_by_image_and_packed_again(counts, padding):
    graph = layout_of(counts, padding)
    rows = torch.arange(len(graph.subjects))
    by_image, real = graph.pairs_by_image(rows), sum(count * (count - 1) for count in counts)
    for image, (own, filled) in enumerate(zip(by_image, graph.pairs_filled, strict=True)):
        assert own[filled].tolist() == [row for row in range(real) if graph.image_of[graph.subjects[row]] == image]
    assert torch.equal(graph.packed_pairs(by_image)[:real], rows[:real])


@pytest.mark.parametrize("count", [0, 5, 256, 5500])
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_linear_layer_evaluates_as_torchs_does_also_with_a_strided_bias(count, bias, dtype):
    layer, rows = Linear(256, 128, bias, dtype=dtype), torch.randn(count, 512, dtype=dtype)[:, ::2]
    layer.bias = nn.Parameter(torch.randn(256, dtype=dtype)[::2]) if bias else None
    with torch.no_grad():
        found = layer(rows)
    torch.testing.assert_close(found, nn.functional.linear(rows, layer.weight, layer.bias), rtol=1e-4, atol=1e-5)


def test_a_linear_layer_does_without_the_private_operator(monkeypatch):
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    layer, rows = Linear(256, 128), torch.randn(64, 256)
    with torch.no_grad():
        assert torch.equal(layer(rows), nn.functional.linear(rows, layer.weight, layer.bias))


def test_one_setting_turns_every_fast_path_off(small, monkeypatch):
    workspace = small.override({"train": {"head": "motifs", "modules": ["lcm"], "width": 128, "steps": 1}})
    used = set()

    def watch(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments: used.add(name) or original(*arguments))

    watch(recurrence, "packed_states"), watch(attention.Attention, "_packed"), watch(Linear, "_suits_onednn")
    for enabled, expected in ((False, 0), (True, 3)):
        sgg.train(own := workspace.override({"fast_paths": enabled}))
        sgg.evaluate(own)
        assert len(used) == expected
