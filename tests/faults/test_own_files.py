"""No command replaces a file that the user made."""

import pytest

from sgg.workspace import PARAMS
from tests.commands import contents, sgg


@pytest.mark.parametrize("target", [PARAMS, "data/scenes.jsonl", "runs/main/model/weights.safetensors", "runs"])
def test_predictions_replace_only_predictions(small, target):
    sgg(small.folder, "train -S train.head=freq")
    for _ in range(2):
        sgg(small.folder, "eval runs/main/ --predictions out.jsonl")
    before = contents(small.folder)
    assert "which it did not write" in sgg(small.folder, f"eval --predictions {target}", status=2).err
    assert contents(small.folder) == before


def test_a_file_among_the_priors_is_kept(small):
    (notes := small.folder / "priors" / "notes.txt").write_text("mine")
    sgg(small.folder, "stats")
    assert notes.read_text() == "mine"
    (small.folder / "priors" / "priors.npz").unlink()
    notes.replace(notes := notes.with_name("predicates.csv"))
    assert "which it did not write" in sgg(small.folder, "stats", status=2).err and notes.read_text() == "mine"


@pytest.mark.parametrize("name", ["scenes.jsonl", "summary.json", "arrays/boxes.npy"])
def test_a_file_with_the_name_of_prepared_data_is_kept(tmp_path, name):
    (tmp_path / PARAMS).write_text("data: {demo_images: 10}")
    (mine := tmp_path / "data" / name).parent.mkdir(parents=True)
    mine.write_text("mine")
    assert "which it did not write" in sgg(tmp_path, "prepare", status=2).err
    assert mine.read_text() == "mine"
