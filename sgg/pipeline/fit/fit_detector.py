"""`sgg fit-detector`: an R-CNN trained on the workspace's own boxes, saved as `extract.detector` takes it."""

from pathlib import Path

import torch

from sgg.console import quiet, say
from sgg.datasets.prepared import Prepared, load_prepared
from sgg.files.atomic import exclusive, partial_folder, publishing, replacing, write_json
from sgg.files.fingerprints import digest, file_digest
from sgg.files.ownership import begins_with, claim_folder
from sgg.pipeline.networks.rcnn.config import for_inference, require_detectron2
from sgg.runtime.devices import explaining_gpu_errors, pick_device, say_device
from sgg.settings.overrides import parse_yaml, to_yaml
from sgg.workspace import Workspace

_FILES = ("config.yaml", "model.pth", "metrics.json")


def fit_detector(workspace: Workspace) -> dict[str, float | None]:
    """Write `detector/`, and return COCO's AP, AP50 and AP75 on the validation split, in percent."""
    require_detectron2()
    prepared = load_prepared(workspace)
    folder = workspace.folder / "detector"
    claim_folder(folder, _FILES, lambda _: begins_with(folder / "metrics.json", '{\n  "AP":'), "move it")
    with exclusive(folder), quiet(), explaining_gpu_errors("lower detector.batch_size"):
        from sgg.pipeline.fit.model import initial_model, training_config
        from sgg.pipeline.fit.training import average_precision, train

        device = pick_device(workspace.settings.device)
        say_device(workspace.settings.device)
        cfg = training_config(workspace, prepared.scenes.vocabulary.classes[1:])
        model = initial_model(workspace, cfg).to(device)
        if device.type == "cpu":
            model.to(memory_format=torch.channels_last)
        train(model, cfg, prepared, _checkpoint(workspace, prepared, cfg.dump(), partial_folder(folder)))
        metrics = average_precision(model, cfg, prepared)

        with publishing(folder, _FILES) as draft:
            config = for_inference(parse_yaml(cfg.dump(), "the detector's config"))
            (draft / "config.yaml").write_text(to_yaml(config, flow=None, old_dialect=True), encoding="utf-8")
            # Given a path, torch would write its name into the file, and hide a full disk behind an error of its own.
            with replacing(draft / "model.pth") as path, path.open("wb") as file:
                torch.save(
                    {"model": {key: value.cpu().contiguous() for key, value in model.state_dict().items()}}, file
                )
            write_json(draft / "metrics.json", metrics)
    return metrics


def _checkpoint(workspace: Workspace, prepared: Prepared, config: str, work: Path) -> Path:
    """It is named by all that the fit depends on, so one with other settings neither uses nor replaces it."""
    weights = workspace.settings.detector.weights
    facts = config, prepared.digest, prepared.upright, weights and file_digest(workspace.input(weights))
    path = work / f"checkpoint-{digest(*facts)[:16]}.pt"
    for leftover in work.glob(".*.pt"):  # half a checkpoint
        leftover.unlink()
    if not path.exists() and any(work.glob("checkpoint-*.pt")):
        say("An interrupted fit had other settings or data. This one starts at step 1, and removes that when it ends")
    return path
