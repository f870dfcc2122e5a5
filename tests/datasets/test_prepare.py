import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

from sgg.datasets.formats import FORMATS
from sgg.datasets.prepare import prepare
from sgg.datasets.prepared import load_prepared, save_prepared
from sgg.datasets.scenes_file import load_scenes
from sgg.errors import UserError
from sgg.files.atomic import exclusive
from sgg.settings.sections import DataSettings
from sgg.workspace import Workspace


def test_every_format_of_the_settings_has_a_reader():
    assert set(FORMATS) == set(get_args(DataSettings.model_fields["format"].annotation))


def test_the_demo_is_generated_and_read(desk):
    prepared = desk.prepare(format="demo", source=None, demo_images=20)
    assert len(prepared.scenes) == 20 and set(prepared.scenes.splits) == {0, 1, 2}
    assert (prepared.image_folder / prepared.scenes[19].name).is_file()


def test_outputs_are_the_same_in_another_folder_and_name_no_path(desk, tmp_path):
    desk.scenes({}, {"split": "test"})
    desk.photo("0.jpg")
    other = type(desk)(tmp_path / "other")
    shutil.copytree(desk.source, other.source, dirs_exist_ok=True)
    desk.prepare(), other.prepare()
    assert desk.outputs() == other.outputs()
    desk.prepare(source=str(desk.source), images=str(desk.source))
    assert not any(bytes(tmp_path) in content for content in desk.outputs().values())


def test_with_nothing_to_do_nothing_is_parsed_and_no_heavy_library_is_imported(desk):
    desk.scenes({}, {})
    desk.photo("0.jpg")
    desk.prepare()
    script = (
        "import sys, sgg.datasets.prepare as p, sgg.datasets.scenes_file as s; s.read_records = None;"
        "p.prepare(p.Workspace.open(sys.argv[1])); assert not {'torch', 'pandas', 'h5py'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, desk.folder], check=True, cwd=Path(__file__).parents[2])


def test_a_queued_experiment_reads_the_real_workspace_and_writes_its_own_copy(desk, monkeypatch):
    desk.scenes({})
    copy = desk.folder / ".dvc" / "tmp" / "exp"
    copy.mkdir(parents=True)
    shutil.copy(desk.folder / "params.yaml", copy)
    monkeypatch.setenv("DVC_ROOT", str(desk.folder))
    prepare(Workspace.open(copy))
    assert load_prepared(Workspace.open(copy)).image_folder == desk.source and not desk.data.exists()


def test_a_changed_source_or_setting_is_refused_until_prepared_again(desk):
    desk.scenes({})
    before = desk.prepare()
    with pytest.raises(UserError, match=r"data\.exif has changed.*sgg prepare"):
        load_prepared(desk.workspace(exif="ignore"))
    desk.scenes({}, {})
    with pytest.raises(UserError, match=r"scenes\.jsonl has changed.*sgg prepare"):
        load_prepared(desk.workspace())
    assert desk.prepare().digest != before.digest


def test_the_prepared_data_outlives_its_source_and_photos(desk):
    desk.scenes({"width": None, "height": None})
    desk.photo("0.jpg")
    before = desk.prepare()
    shutil.rmtree(desk.source)
    after = load_prepared(desk.workspace())
    assert (after.digest, after.image_folder) == (before.scenes.digest, desk.source)
    assert type(after.scenes.boxes) is np.ndarray and isinstance(after.scenes.boxes.base, np.memmap)


@pytest.mark.parametrize("name", ["scenes.jsonl", "vocabulary.json", "summary.json", "arrays/boxes.npy"])
@pytest.mark.parametrize("harm", ["delete", "truncate", "edit"])
def test_a_damaged_output_is_refused_and_then_mended(desk, name, harm):
    desk.scenes({})
    desk.prepare()
    intact, path = desk.outputs(), desk.data / name
    content = path.read_bytes()
    path.unlink()
    if harm != "delete":
        path.write_bytes(content[:20] if harm == "truncate" else content.replace(b"e", b"a", 1))
    with pytest.raises(UserError, match=f"{name}.*sgg prepare"):
        load_prepared(desk.workspace())
    desk.prepare()
    assert desk.outputs() == intact


def test_preparing_again_loses_neither_an_edited_output_nor_a_file_among_the_arrays(desk):
    desk.scenes({})
    desk.prepare()
    for name in "scenes.jsonl", "arrays/mine.npy":
        (desk.data / name).write_text("mine")
    desk.scenes({}, {})
    assert len(desk.prepare().scenes) == 2
    desk.scenes({})
    desk.prepare()
    kept = [*desk.data.glob("edited/*"), desk.data / "arrays/mine.npy"]
    assert [path.read_text() for path in kept] == ["mine", "mine"]


def test_bad_input_leaves_the_previous_output(desk):
    desk.scenes({})
    desk.prepare()
    before = desk.outputs()
    desk.scenes({}, {"split": "tset"})
    with pytest.raises(UserError, match="line 2: there is no split 'tset'; did you mean test"):
        desk.prepare()
    assert desk.outputs() == before


def test_a_crash_at_any_rename_leaves_the_old_dataset_or_the_new(desk, monkeypatch):
    desk.scenes({}, {})
    new = desk.prepare().scenes.take(np.arange(2))
    old = new.take(np.arange(1))
    left, outcomes = 0, set()

    def dying(real):
        def call(*arguments, **options):
            nonlocal left
            left -= 1
            if left < 0:  # and at every later call, since a dead process cleans nothing up
                raise KeyboardInterrupt
            return real(*arguments, **options)

        return call

    for survived in range(100):
        save_prepared(desk.workspace(), old)
        left = survived
        with monkeypatch.context() as patch:
            for owner, name in (Path, "rename"), (Path, "replace"), (shutil, "rmtree"):
                patch.setattr(owner, name, dying(getattr(owner, name)))
            try:
                save_prepared(desk.workspace(), new)
                break
            except KeyboardInterrupt:
                pass
        outcomes.add(load_prepared(desk.workspace()).digest)
    assert outcomes == {old.digest, new.digest}


def test_a_second_writer_is_refused(desk):
    desk.scenes({})
    with exclusive(desk.data / "scenes.jsonl"), pytest.raises(UserError, match="another sgg command"):
        desk.prepare()


@pytest.mark.parametrize("source", ["data/scenes.jsonl", "data"])
def test_its_own_output_is_refused_as_a_source(desk, source):
    desk.scenes({})
    desk.prepare()
    with pytest.raises(UserError, match="is an output"):
        desk.prepare(source=source)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"source": None}, "needs data.source"),
        ({"source": "nowhere"}, "there is no .*nowhere"),
        ({"format": "demo"}, "set data.format"),
        ({"val_fraction": 0.5, "test_fraction": 0.5}, "no training images"),
        ({"exclude_predicates": ["ridng"]}, "did you mean riding"),
    ],
)
def test_settings_that_cannot_be_meant_are_refused(desk, data, message):
    desk.scenes({})
    with pytest.raises(UserError, match=message):
        desk.prepare(**data)


def test_scenes_made_in_memory_can_be_stored_without_a_source(desk):
    desk.scenes({}, {})
    scenes = replace(load_scenes(desk.source / "scenes.jsonl"), val_from_train=True)
    workspace = desk.workspace(format="demo", source=None)
    save_prepared(workspace, scenes)
    assert load_prepared(workspace).scenes.digest == scenes.digest


def test_a_truth_file_is_loaded_as_written(desk):
    desk.scenes(
        {"split": " Dev", "width": None, "height": None, "objects": [{"label": "a", "box": [-5, 0, 900, 9]}] * 2}
    )
    scenes = load_scenes(desk.source / "scenes.jsonl")
    assert (scenes.splits.tolist(), scenes.boxes[0].tolist(), scenes.val_from_train) == ([1], [-5, 0, 900, 9], False)


def test_the_prepared_file_loads_as_the_prepared_dataset(desk):
    desk.scenes(*[{}] * 40)
    prepared = desk.prepare()
    assert prepared.scenes.val_from_train
    assert load_scenes(desk.data / "scenes.jsonl").digest == prepared.digest


def test_a_split_under_another_key_is_asked_about(desk):
    desk.scenes({"split": "test"})
    (path := desk.path("scenes.jsonl")).write_text(path.read_text().replace("split", "subset"))
    with pytest.raises(UserError, match='write "split" for "subset"'):
        desk.prepare()


def test_the_user_may_vouch_for_refused_boxes(desk):
    desk.scenes({"objects": [{"label": "dot", "box": [0, 0, 1, 1]}] * 2})
    with pytest.raises(UserError, match="check_boxes=false"):
        desk.prepare()
    assert len(desk.prepare(check_boxes=False).scenes.boxes) == 2
