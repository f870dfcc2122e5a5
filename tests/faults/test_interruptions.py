import json
import os
import random
import re
import shutil
import signal
import subprocess
import time

import pandas as pd
import pytest

import sgg
from sgg.stats.priors import Priors
from tests.cache.extraction import cached, photo_workspace
from tests.faults.processes import PAUSED, Command, wait_until

IMAGES = 24
COMMANDS = {
    "extract": ["extract"],
    "stats": ["stats", "-S", "stats.seed=1"],
    "train": ["train", "-S", "train.epochs=6"],
    "ablate": ["ablate", "heads", "--grid", "train.head=freq,product", "--seeds", "2"],
}


def results(stage, workspace):
    folder = workspace.folder
    if stage == "extract":
        return cached(workspace), (folder / "cache/index.json").read_text()
    if stage == "stats":
        return Priors.load(folder / "priors/priors.npz").digest, (folder / "priors/triples.csv").read_text()
    if stage == "train":
        curves = pd.read_csv(folder / "runs/main/curves.csv").drop(columns="seconds")
        return (folder / "runs/main/model/weights.safetensors").read_bytes(), curves.to_csv()
    return pd.read_csv(folder / "reports/heads/results.csv").filter(like="R@").to_csv(), finished_cells(
        workspace
    ).keys()


def finished_cells(workspace):
    paths = workspace.folder.glob("runs/cells/[!.]*/model/run.json")
    return {path.parts[-3]: path.stat().st_mtime_ns for path in paths}


def cached_images(workspace):
    manifests = workspace.folder.glob("cache/stores/*/parts/*/manifest.json")
    return sum(len(json.loads(path.read_text())["keys"]) for path in manifests)


class Stage:
    """One command, with the results and the duration of an undisturbed run."""

    def __init__(self, name, template, folders):
        self.name, self.words, self._template, self._folders = name, COMMANDS[name], template, folders
        command = Command(workspace := self.workspace(), self.words)
        start = time.monotonic()
        command.finish()
        self.seconds, self.expected = time.monotonic() - start, results(name, workspace)

    def workspace(self, folder=None):
        folder = folder or self._folders.mktemp(self.name)
        return sgg.Workspace.open(shutil.copytree(self._template.folder, folder / "copy"))


@pytest.fixture(scope="module", params=COMMANDS)
def stage(request, _small, tmp_path_factory):
    template = photo_workspace(tmp_path_factory.mktemp("photos"), IMAGES) if request.param == "extract" else _small
    return Stage(request.param, template, tmp_path_factory)


def test_after_kills_the_same_command_gives_the_undisturbed_results_and_keeps_finished_work(stage):
    workspace, rng, printed, cells = stage.workspace(), random.Random(stage.name), "", {}
    for _ in range(3):
        command = Command(workspace, stage.words)
        command.process.join(rng.uniform(0.2, 0.7) * stage.seconds)
        command.process.kill()
        assert command.wait() in (0, -signal.SIGKILL), command.output
        printed, cells = command.output, finished_cells(workspace) | cells
    kept = cached_images(workspace)
    output = Command(workspace, stage.words).finish()
    assert results(stage.name, workspace) == stage.expected
    assert cells.items() <= finished_cells(workspace).items()
    if stage.name == "extract":
        assert f"Computed {IMAGES - kept} images" in output
        assert len(list(workspace.folder.glob("cache/stores/*/parts/*"))) == IMAGES / 3
    if "Epoch 6/6" not in printed:  # the last epoch has no checkpoint, and a finished main is trained anew
        assert not set(re.findall(r"Epoch \d/6:", printed)) & set(re.findall(r"Epoch \d/6:", output))


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a tmpfs is not allowed here; a limit on the size of files stands in for it")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_is_one_line_and_the_same_command_finishes_once_there_is_room(stage, small_disk):
    workspace = stage.workspace(small_disk)
    (filler := small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free - 12_288))
    full = Command(workspace, stage.words)
    assert full.wait() == 2 and "Traceback" not in full.output, full.output
    assert re.fullmatch(r"Error: .*(No space left|make room).*", full.output.splitlines()[-1])
    filler.unlink()
    Command(workspace, stage.words).finish()
    assert results(stage.name, workspace) == stage.expected


def test_a_failed_write_a_second_writer_and_ctrl_c_each_say_what_happened_and_harm_nothing(stage):
    workspace = stage.workspace()
    full = Command(workspace, stage.words, largest_file=3000)
    assert full.wait() == 2 and "Traceback" not in full.output, full.output
    assert re.fullmatch(r"Error: .*File too large.*", last := full.output.splitlines()[-1])
    assert str(workspace.folder) in last

    written = {"extract": "manifest.json", "stats": "classes.csv"}.get(stage.name, ".checkpoints/*.pt*")
    first = Command(workspace, stage.words, pause_at=written)
    wait_until(lambda: PAUSED in first.output)
    second = Command(workspace, stage.words)
    second.wait()
    os.kill(first.process.pid, signal.SIGINT)
    assert second.wait() == 2 and "another sgg command is writing" in second.output
    assert first.wait() == 130 and "Traceback" not in first.output, first.output
    assert "run the same command again to resume" in first.output

    Command(workspace, stage.words).finish()
    assert results(stage.name, workspace) == stage.expected
