import shutil

import numpy as np
import pytest

import sgg
from sgg.cache import store
from sgg.cache.reader import Reader
from sgg.errors import UserError
from tests.cache.extraction import PART, cached, files_under, flip_bit, index_of, photo_workspace

HARMS = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-7]),
    "flipped": flip_bit,
}
each_harm = pytest.mark.parametrize("harm", HARMS.values(), ids=HARMS)


@pytest.fixture(scope="module")
def _extracted(tmp_path_factory):
    workspace = photo_workspace(tmp_path_factory.mktemp("extracted"))
    sgg.extract(workspace)
    return workspace


@pytest.fixture
def workspace(_extracted, tmp_path):
    copy = sgg.Workspace.open(shutil.copytree(_extracted.folder, tmp_path / "copy"))
    sgg.extract(copy)  # so that it remembers the copied parts as intact
    return copy


def first_part(workspace):
    index = index_of(workspace)
    return (index.store.parts / index.parts[index.part_of[0]]).local


@each_harm
@pytest.mark.parametrize("file", ["union/c.0.0", "roi/zarr.json", "manifest.json"])
def test_a_damaged_part_is_named_and_only_it_is_computed_again(workspace, harm, file):
    expected, part = cached(workspace), first_part(workspace)
    others = {path: data for path, data in files_under(part.parent).items() if part not in path.parents}
    harm(part / file)
    [damage] = sgg.inspect(workspace, verify=True).damage
    assert part.name in damage
    if file == "manifest.json":  # reading needs only the index
        assert cached(workspace) == expected
    else:
        with pytest.raises(UserError, match=rf"{part.name}.*sgg extract"):
            cached(workspace)
    assert sgg.extract(workspace).computed == PART
    assert cached(workspace) == expected
    assert others.items() <= files_under(part.parent).items() and not part.exists()
    assert not sgg.inspect(workspace, verify=True).damage


@pytest.mark.parametrize("finder", ["reader", "verify"])
def test_rot_that_changes_no_time_is_mended_once_it_has_been_found(workspace, monkeypatch, finder):
    monkeypatch.setattr(store, "_modified", lambda info: "")
    sgg.extract(workspace)
    flip_bit(first_part(workspace) / "union/c.0.0")
    assert not sgg.inspect(workspace).damage
    if finder == "verify":
        assert sgg.inspect(workspace, verify=True).damage
    else:
        with pytest.raises(UserError, match="cannot be read"):
            cached(workspace)
    assert sgg.extract(workspace).computed == PART


@each_harm
@pytest.mark.parametrize("pattern", ["stores/*/store.json", "indexes/*.npz"])
def test_a_damaged_description_is_refused_and_mended_without_computing(workspace, harm, pattern):
    expected = cached(workspace)
    [path] = (workspace.folder / "cache").glob(pattern)
    harm(path)
    with pytest.raises(UserError, match="sgg extract"):
        cached(workspace)
    if path.exists():
        assert path.name in sgg.inspect(workspace, verify=True).damage[0]
    assert sgg.extract(workspace).computed == 0
    assert cached(workspace) == expected


@pytest.mark.parametrize("file", ["union/zarr.json", "pairs/c.0.0"])
def test_no_flipped_bit_gives_other_features(workspace, file):
    index, images, path = index_of(workspace), np.arange(PART), first_part(workspace) / file
    expected, refused = Reader(index).read(images), 0
    for position, byte in enumerate(path.read_bytes()):
        for bit in range(4) if chr(byte).isdigit() else [] if byte == ord(" ") else [position % 8]:
            flip_bit(path, position, bit)
            try:
                found = Reader(index).read(images, [path.parent.name])
                np.testing.assert_array_equal(getattr(found, path.parent.name), getattr(expected, path.parent.name))
            except UserError:
                refused += 1
            flip_bit(path, position, bit)
    assert refused


def test_a_damaged_manifest_counts_as_damage_in_a_store_that_is_not_in_use(workspace):
    flip_bit(first_part(workspace) / "manifest.json")
    assert sgg.inspect(workspace.override({"extract.grid": 3})).damage


def test_a_stray_file_among_the_parts_is_left_alone(workspace):
    (stray := first_part(workspace).with_name(".DS_Store")).write_bytes(b"x")
    assert sgg.extract(workspace).computed == 0 and stray.exists()
