"""A cache that belongs to someone else, or to an earlier release."""

import errno
import json
import os
import shutil
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest

import sgg
from sgg.cache.location import Location
from sgg.cache.parts import Part
from sgg.cache.store import Store
from sgg.errors import UserError
from sgg.pipeline.networks.weights import locate
from sgg.settings.sections import ExtractSettings
from tests.cache.extraction import IMAGES, cached, edit_scenes, files_under, paint_photo, photo_workspace


@contextmanager
def read_only(folder):
    """Permissions would not bind root."""

    def inside(path):
        return Path(path).resolve().is_relative_to(folder)

    def mkdir(path, *arguments, original=Path.mkdir, **options):  # every write starts with this
        if inside(path):
            raise OSError(errno.EROFS, "Read-only file system", str(path))
        original(path, *arguments, **options)

    def access(path, mode, original=os.access, **options):
        return not (mode & os.W_OK and inside(path)) and original(path, mode, **options)

    before = files_under(folder)
    with patch.object(Path, "mkdir", mkdir), patch.object(os, "access", access):
        yield
    assert files_under(folder) == before


def test_every_stage_works_on_a_read_only_cache_folder_and_checks_it_once(tmp_path, monkeypatch):
    sgg.extract(workspace := photo_workspace(tmp_path))
    shutil.rmtree(workspace.memos)
    with read_only(tmp_path / "cache"):
        sgg.prepare(workspace)
        assert sgg.extract(workspace).reused == IMAGES
        monkeypatch.setattr(Part, "is_intact", lambda _: False)
        sgg.compute_stats(workspace)
        sgg.train(workspace)
        sgg.evaluate(workspace)
        assert sgg.inspect(workspace).damage == []


def test_another_workspace_reads_a_selection_of_a_read_only_cache_and_is_told_what_it_lacks(tmp_path):
    sgg.extract(owner := photo_workspace(tmp_path / "owner"))
    guest = photo_workspace(tmp_path / "guest").override({"extract.cache": "../owner/cache"})
    shutil.copytree(owner.folder / "detector", guest.folder / "detector", dirs_exist_ok=True)
    edit_scenes(guest, list.pop)
    with read_only(owner.folder / "cache"):
        assert sgg.extract(guest).reused == IMAGES - 1
        assert (own := cached(guest)[0]) == cached(owner)[0][: len(own)]
        paint_photo(guest.folder / "0.jpg", seed=99)
        with pytest.raises(UserError, match="is read-only, and lacks the features of 1 images"):
            sgg.extract(guest)


def test_only_networks_that_are_now_fed_otherwise_get_another_store(tmp_path):
    def store(**settings):
        own = ExtractSettings(**settings)
        return Store.named_by(Location("cache"), "weights", own, revision=locate(own, tmp_path).revision).location.name

    (tmp_path / "model.safetensors").touch()
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "mobilevit"}))
    first = "3f23911e6d29271f"
    assert store() == store(detector="hf:facebook/detr-resnet-50") == first
    assert first not in (store(backbone="hf:."), store(detector="maskrcnn:model.safetensors"))
