"""`sgg fit-detector`: an R-CNN trained on the workspace's own boxes, saved as `extract.detector` takes it."""

import shutil

import torch
import yaml

from sgg.datasets.prepared import load_prepared
from sgg.files.atomic import exclusive, refuse_foreign, replace_folder, replacing, write_json
from sgg.pipeline.quiet import quiet
from sgg.pipeline.rcnn.config import for_inference, require_detectron2
from sgg.runtime.devices import pick_device
from sgg.workspace import Workspace


def fit_detector(workspace: Workspace) -> dict[str, float | None]:
    """Write `detector/`, and return COCO's AP, AP50 and AP75 on the validation split, in percent."""
    require_detectron2()
    prepared = load_prepared(workspace)
    folder = workspace.folder / "detector"
    fitted = (folder / "metrics.json").exists()  # without it, files of these names are a detector of the user's
    refuse_foreign(folder, ["config.yaml", "model.pth", "metrics.json"] if fitted else [], "fit-detector")
    with exclusive(folder), quiet():
        from sgg.pipeline.rcnn.average_precision import average_precision
        from sgg.pipeline.rcnn.training import train
        from sgg.pipeline.rcnn.training_start import initial_model, training_config

        device = pick_device(workspace.settings.device)
        cfg = training_config(workspace, prepared.scenes.vocabulary.classes[1:])
        model = initial_model(workspace, cfg).to(device)
        if device.type == "cpu":
            model.to(memory_format=torch.channels_last)
        train(model, cfg, prepared)
        metrics = average_precision(model, cfg, prepared)

        draft = folder.with_name(".detector.draft")
        shutil.rmtree(draft, ignore_errors=True)
        with replacing(draft / "config.yaml") as path:
            path.write_text(yaml.safe_dump(for_inference(yaml.safe_load(cfg.dump())), default_flow_style=None))
        # Given a path, torch would write the temporary name into the file, and equal weights would hash differently.
        with replacing(draft / "model.pth") as path, path.open("wb") as file:
            torch.save({"model": {name: value.cpu().contiguous() for name, value in model.state_dict().items()}}, file)
        write_json(draft / "metrics.json", metrics)
        replace_folder(draft, folder)
    return metrics
