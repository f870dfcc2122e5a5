"""Passes over a dataset go a piece at a time. No result may depend on where the pieces end."""

from dataclasses import replace

import numpy as np
import pytest

from sgg.datasets.prepared import load_prepared
from sgg.datasets.repairs import clip_boxes
from sgg.datasets.summary import Changes
from sgg.evaluation.zero_shot import find_zero_shot
from sgg.pipeline.plan import image_keys
from sgg.stats.codewords import draw_sample
from sgg.structures import scenes as scenes_module
from tests.small import scenes


def test_triples_and_counts_are_those_of_a_loop_over_the_images():
    found = scenes()
    each = [found[image] for image in range(len(found))]
    assert found.triples.tolist() == [[own.labels[s], own.labels[o], p] for own in each for s, o, p in own.relations]
    assert found.related_images("val").tolist() == [image for image in range(24, 32) if len(each[image].relations)]
    assert found.predicate_counts(np.array([3, 4])).sum() == len(each[3].relations) + len(each[4].relations)


@pytest.mark.parametrize("piece", [1, 7])
def test_small_pieces_give_the_results_of_one_piece(small, monkeypatch, piece):
    prepared = load_prepared(small)
    own = prepared.scenes

    def results():
        changes = Changes()
        return {
            "boxes": clip_boxes(replace(own, sizes=own.sizes - 100), changes).boxes,
            "changes": changes.kinds,
            "counts": own.predicate_counts(),
            "zero-shot": find_zero_shot(own, "test", None),
            "sample": draw_sample(own, 3, seed=0),
            "keys": image_keys(prepared, own.names, small.settings.extract),
        }

    whole = results()
    monkeypatch.setattr(scenes_module, "_PIECE", piece)
    np.testing.assert_equal(results(), whole)
    assert whole["changes"] and 0 < whole["zero-shot"][0].mean() < 1
