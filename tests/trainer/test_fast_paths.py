"""The forms that a CPU trains with, against those that evaluation and a GPU use, in value and in gradient."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from sgg.structures import ragged
from sgg.trainer.data.batch import PaddedShape, build_layout
from sgg.trainer.layers import attention
from sgg.trainer.layers.recurrence import packed_states, slotted_states

batches = given(counts=st.lists(st.integers(0, 6), min_size=1, max_size=5).filter(sum), padding=st.integers(0, 3))


def layout_of(counts, padding):
    torch.manual_seed(0)
    counts = np.array(counts)
    pairs = ragged.ordered_pairs(counts)
    room = PaddedShape(counts.sum() + padding, len(pairs), 0, counts.max() + padding)
    return build_layout(torch.rand(counts.sum(), 4).numpy(), counts, np.ones((len(counts), 2)), pairs, room)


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
    found, expected = (states(directions, rows, graph) for states in (packed_states, slotted_states))
    assert_same_with_gradients(found, expected, sum(counts), [rows, *directions.parameters()])


@batches
def test_attention_over_the_packed_batch_equals_attention_within_each_image(counts, padding):
    graph = layout_of(counts, padding)
    projected = torch.randn(len(graph.boxes), 3 * 8, requires_grad=True)
    expected = [
        nn.functional.scaled_dot_product_attention(*own.unflatten(1, (3, 2, 4)).permute(1, 2, 0, 3)).transpose(0, 1)
        for own in projected[: sum(counts)].split(counts)
    ]
    found = attention.attend(projected, graph, 2)
    assert_same_with_gradients(found, torch.cat(expected).flatten(1), sum(counts), [projected])
