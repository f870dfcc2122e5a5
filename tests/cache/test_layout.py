from unittest.mock import Mock

import numpy as np
import pytest
import torch
import zarr

from benchmarks.generated import DETECTIONS, cached_workspace, random_maps, random_scenes
from sgg.cache.features import Features
from sgg.cache.reader import Reader
from sgg.cache.rows import unpack
from sgg.errors import UserError
from sgg.pipeline import worker
from tests.cache.extraction import files_under, index_of
from tests.small import SETTINGS, scenes


@pytest.mark.parametrize(
    ("compressor", "dtype"), [(None, "int8"), ("zstd", "float16"), ("blosc", "int8"), ("gzip", "int8")]
)
def test_the_reader_and_plain_zarr_return_what_was_written(tmp_path, compressor, dtype, monkeypatch):
    settings = SETTINGS | {"extract.compressor": compressor, "extract.dtype": dtype, "extract.boxes": ["annotated"]}
    monkeypatch.setattr(worker, "write_part", writer := Mock(wraps=worker.write_part))
    workspace = cached_workspace(tmp_path, scenes(), settings, random_maps(600))
    written, store = [own for call in writer.call_args_list for own in call.args[1].values()], index_of(workspace).store
    index, order = index_of(workspace), np.random.default_rng(0).permutation(40)
    found = Reader(index).read(order)
    for name in ("roi", "union", "pairs", "logits"):
        np.testing.assert_array_equal(getattr(found, name), np.concatenate([getattr(written[i], name) for i in order]))

    array = zarr.open(f"{store.parts}/{index.parts[index.part_of[5]]}/union", mode="r")
    assert (compressor or "crc32c") in str(array.compressors[0]).lower()
    start, count = (int(table[5, Features._fields.index("union")]) for table in (index.starts, index.counts))
    raw = array[start : start + count].view(np.uint8)
    values = raw[:, :-4].copy().view(array.dtype) * raw[:, -4:].copy().view(np.float32)
    np.testing.assert_array_equal(values, unpack(torch.from_numpy(written[5].union)))


def test_images_with_no_box_or_one_have_a_scene_row_and_no_pair(small):
    reader = Reader(index_of(small))
    for image, boxes in ((1, 0), (2, 1)):
        found = reader.read(np.array([image]))
        assert (len(found.roi), len(found.union), len(found.pairs)) == (boxes, 1, 0)


def _bytes_of_one_image(folder, splits, boxes):
    scenes = random_scenes(splits, counts=np.array([12]))
    cached_workspace(folder, scenes, DETECTIONS | {"extract.boxes": boxes})
    return sum(map(len, files_under(folder / "cache" / "stores").values()))


@pytest.mark.parametrize(
    ("splits", "boxes", "limit"),
    [((1, 0, 0), "annotated", 100e3), ((1, 0, 0), "detected", 0.9e6), ((0, 1, 0), "detected", 2.5e6)],
)
def test_an_image_of_12_boxes_and_80_detections_keeps_to_its_size(tmp_path, splits, boxes, limit):
    assert limit / 3 < _bytes_of_one_image(tmp_path, splits, boxes) <= limit


def test_a_store_of_a_later_format_is_refused(small):
    index = index_of(small)
    index.store.create(index.info.model_copy(update={"format": 2}))
    with pytest.raises(UserError, match="format version 2"):
        index_of(small)
