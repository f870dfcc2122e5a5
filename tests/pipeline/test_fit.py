import json
import pickle

import pytest
import torch

from sgg.datasets.prepare import prepare
from sgg.datasets.prepared import load_prepared
from sgg.errors import UserError
from sgg.files.atomic import exclusive, write_json
from sgg.pipeline.features.extractor import Extractor
from sgg.pipeline.fit.fit_detector import fit_detector
from sgg.workspace import Workspace
from tests.detectors import write_detector
from tests.pipeline.samples import CPU, extract, request

pytest.importorskip("detectron2")

PARAMS = """
data: {demo_images: 20}
detector: {config: tiny, steps: 3, batch_size: 2, learning_rate: 0.001}
extract: {detector: "detectron2:detector/config.yaml", weights: detector/model.pth, backbone: null}
"""


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "params.yaml").write_text(PARAMS)
    prepare(workspace := Workspace.open(tmp_path))
    return workspace


def test_a_fitted_detector_is_what_extraction_takes(workspace, capfd):
    capfd.readouterr()
    metrics = fit_detector(workspace)
    printed = capfd.readouterr()
    assert printed.out == ""
    assert [line.split()[0] for line in printed.err.splitlines()] == ["Running", "Fitting", "Validating"]
    folder, prepared = workspace.folder / "detector", load_prepared(workspace)
    assert sorted(path.name for path in folder.iterdir()) == ["config.yaml", "metrics.json", "model.pth"]
    assert json.loads((folder / "metrics.json").read_text()) == metrics
    assert list(metrics) == ["AP", "AP50", "AP75"]
    assert "/" not in (folder / "config.yaml").read_text()
    networks = Extractor(workspace.settings.extract, workspace.home, CPU)
    assert networks.shape.classes == prepared.scenes.vocabulary.classes
    assert len(
        extract(networks, request(prepared.image_folder / prepared.scenes[0].name, detected=True))[0].detected.roi
    )


def test_on_a_cpu_one_seed_gives_one_weight_file(workspace):
    workspace = workspace.override({"device": "cpu", "detector.steps": 1})
    files = []
    for _ in range(2):
        fit_detector(workspace)
        files.append((workspace.folder / "detector" / "model.pth").read_bytes())
    assert files[0] == files[1]


def test_fine_tuning_keeps_the_backbone_and_renews_the_classifier(workspace, capfd):
    write_detector(workspace.folder / "old")
    tuning = workspace.override({"detector": {"config": "old/config.yaml", "weights": "old/model.pth"}})
    fit_detector(tuning.override({"detector.options.INPUT.MIN_SIZE_TRAIN": [96]}))
    old, new = (torch.load(workspace.folder / name / "model.pth")["model"] for name in ("old", "detector"))
    assert torch.equal(*(weights["backbone.bottom_up.stem.conv1.weight"] for weights in (old, new)))
    assert (
        "from scratch: roi_heads.box_predictor.cls_score, roi_heads.box_predictor.bbox_pred\n" in capfd.readouterr().err
    )
    with pytest.raises(UserError, match="do not fit tiny"):
        fit_detector(tuning.override({"detector.config": "tiny"}))


def test_fine_tuning_starts_from_an_imagenet_backbone(workspace):
    write_detector(workspace.folder / "old")
    old = torch.load(workspace.folder / "old" / "model.pth")["model"]
    resnet = {
        key.removeprefix("backbone.bottom_up."): value.numpy() for key, value in old.items() if "bottom_up" in key
    }
    (workspace.folder / "resnet.pkl").write_bytes(pickle.dumps({"model": resnet}))
    changes = {"config": "old/config.yaml", "weights": "resnet.pkl", "options.INPUT.MIN_SIZE_TRAIN": [96]}
    fit_detector(workspace.override({"detector": changes}))
    new = torch.load(workspace.folder / "detector" / "model.pth")["model"]
    assert torch.equal(*(weights["backbone.bottom_up.res2.0.conv1.weight"] for weights in (old, new)))


def test_a_failed_fit_says_why_and_leaves_the_last_detector(workspace):
    folder = workspace.folder / "detector"
    folder.mkdir()
    (folder / "model.pth").write_text("the last one")
    with pytest.raises(UserError, match=r"model\.pth, which it did not write"):
        fit_detector(workspace)
    write_json(folder / "metrics.json", {"AP": 1.0})
    with pytest.raises(UserError, match=r"did you mean INPUT\.MIN_SIZE_TEST"):
        fit_detector(workspace.override({"detector.options.INPUT.MIN_SIZE_TSET": 64}))
    with pytest.raises(UserError, match=r"diverged at step \d"):
        fit_detector(workspace.override({"detector": {"learning_rate": 1e30, "steps": 9}}))
    with exclusive(folder), pytest.raises(UserError, match="another sgg command"):
        fit_detector(workspace)
    prepared = load_prepared(workspace)
    for name in prepared.scenes.names:
        (prepared.image_folder / name.decode()).write_text("no photo")
    with pytest.raises(UserError, match="cannot be read as a photo"):
        fit_detector(workspace)
    assert (folder / "model.pth").read_text() == "the last one"


def fail_at(step, error, monkeypatch):
    from detectron2.engine import SimpleTrainer

    def run_step(trainer, original=SimpleTrainer.run_step):
        if trainer.iter + 1 == step:
            raise error
        original(trainer)

    monkeypatch.setattr(SimpleTrainer, "run_step", run_step)


def test_an_interrupted_fit_resumes_to_the_weights_of_an_undisturbed_one(workspace, capfd, monkeypatch):
    workspace, path = (
        workspace.override({"device": "cpu", "detector.steps": 4}),
        workspace.folder / "detector/model.pth",
    )
    fit_detector(workspace)
    undisturbed = path.read_bytes()
    path.write_bytes(b"the last one")
    with monkeypatch.context() as patch:
        fail_at(3, KeyboardInterrupt, patch)
        with pytest.raises(KeyboardInterrupt):
            fit_detector(workspace)
        fail_at(1, torch.OutOfMemoryError(), patch)
        with pytest.raises(UserError, match=r"out of memory; lower detector\.batch_size"):
            fit_detector(workspace.override({"detector.seed": 1}))
    assert "interrupted fit had other settings" in capfd.readouterr().err
    fit_detector(workspace)
    assert "Resuming after step 2 of 4" in capfd.readouterr().err
    assert path.read_bytes() == undisturbed and not list(workspace.folder.glob(".detector.partial"))
