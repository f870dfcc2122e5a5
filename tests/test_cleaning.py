import shutil
from unittest.mock import Mock

import pytest

import sgg
from sgg.cache.location import Location
from sgg.files.atomic import exclusive
from sgg.trainer.runs.folder import Run


def other_store(workspace, grid):
    return Location(sgg.extract(workspace.override({"extract.grid": grid})).store)


def states(table):
    return dict(table[["name", "state"]].values)


def test_only_what_nothing_refers_to_is_listed_and_only_delete_removes_it(small):
    unused, of_a_run, of_a_study = (other_store(small, grid) for grid in (1, 3, 4))
    sgg.compute_stats(on_three := small.override({"extract.grid": 3}))
    sgg.train(on_three, "three"), sgg.compute_stats(small)
    sgg.ablate(small, "gone", {"train.head": ["product"]}, seeds=1)
    [orphan] = filter(Run.exists, (small.folder / "runs" / "cells").iterdir())
    shutil.rmtree(small.folder / "reports" / "gone")
    table = sgg.ablate(small, "kept", {"extract.grid": [4], "train.debias": [["cogtree"]]}, seeds=1).table

    assert states(sgg.clean(small)) == {unused.name: "unused", orphan.name: "unused"} and unused.local.exists()
    with pytest.raises(sgg.UserError, match="is in use"):
        sgg.clean(small, [of_a_run.name, unused.name], delete=True)
    assert set(sgg.clean(small, delete=True)["state"]) == {"deleted"} and sgg.clean(small).empty
    assert not unused.local.exists() and not orphan.exists() and of_a_study.local.exists()
    assert sgg.ablate(small, "kept").table.equals(table) and sgg.evaluate(small, "three").metrics["R@50"] is not None


def test_a_store_that_another_workspace_may_use_goes_only_by_name(small):
    guest = sgg.Workspace.open(shutil.copytree(small.folder, small.folder.with_name("guest")))
    guest = guest.override({"extract.cache": str(small.folder / "cache")})
    ours, theirs = other_store(small, 1), other_store(guest, 3)
    other_store(guest, 1)  # the same store, under the same index
    for workspace in (small, guest.override({"extract.grid": 2})):
        assert not set(sgg.clean(workspace, delete=True)["state"]) - {"kept: another workspace may use it"}
    assert ours.local.exists() and theirs.local.exists()
    assert states(sgg.clean(small, [theirs.name], delete=True)) == {theirs.name: "deleted"} and ours.local.exists()


def test_the_store_of_an_unfinished_extraction_stays(small):
    shutil.rmtree(small.folder / "cache" / "indexes")
    assert sgg.clean(small, delete=True).empty


def test_what_an_interrupted_study_or_a_running_command_needs_stays(small, monkeypatch):
    planned, other = other_store(small, 1), other_store(small, 3)
    monkeypatch.setattr("sgg.trainer.engine.loop._validate", Mock(side_effect=[({}, None), KeyboardInterrupt]))
    with pytest.raises(KeyboardInterrupt):
        sgg.ablate(small, "grids", {"extract.grid": [2, 1]}, seeds=1)
    (small.folder / "reports" / "cells.csv").write_text("my,own\n")
    with exclusive(small.folder / "runs" / "training"):
        assert states(sgg.clean(small, delete=True)) == {other.name: "kept: a running command may use it"}
    assert planned.local.exists() and list(small.folder.glob("runs/.checkpoints/*.pt"))
