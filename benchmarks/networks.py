"""`sgg extract` with Hugging Face's networks on real photos, against a plain Transformers loop. Both start cold."""

import json
import sys
from pathlib import Path

from benchmarks.photos import SCENES, write_scenes
from benchmarks.timing import Figures, timed

PHOTOS = 500, 250, 100
NETWORKS = {
    "facebook/dinov2-small": "backbone",
    "google/siglip-base-patch16-224": "backbone",
    "facebook/detr-resnet-50": "detector",
}


def plain_loop(name: str, scenes: Path) -> None:
    """Whole photos at the size that sgg gives them, one at a time in float32. It pools and stores nothing."""
    import torch
    from PIL import Image
    from transformers import AutoImageProcessor, AutoModel, AutoModelForObjectDetection

    processor, detects = AutoImageProcessor.from_pretrained(name), NETWORKS[name] == "detector"
    model = (AutoModelForObjectDetection if detects else AutoModel).from_pretrained(name).eval()
    sizing = {} if detects else {"size": {"shortest_edge": 224}, "do_center_crop": False}
    options = {"interpolate_pos_encoding": True} if hasattr(model, "vision_model") else {}
    for line in scenes.read_text().splitlines():
        photo = Image.open(SCENES.parent / json.loads(line)["image"]).convert("RGB")
        with torch.inference_mode():
            pixels = processor(photo, return_tensors="pt", **sizing).pixel_values
            getattr(model, "vision_model", model)(pixels, **options)


def run(scratch: Path) -> Figures:
    import sgg
    from sgg.pipeline.networks.weights import locate

    for number, (name, role) in enumerate(NETWORKS.items()):
        settings = write_scenes(scenes := scratch / "scenes.jsonl", SCENES.read_text().splitlines()[: PHOTOS[number]])
        own = {"backbone": None, role: f"hf:{name}", "boxes": ["annotated", "detected"][: 1 + (role == "detector")]}
        sgg.prepare(workspace := sgg.init(scratch / str(number), overrides=settings | {"extract": own}))
        locate(workspace.settings.extract, workspace.folder)  # downloads it
        plain = timed(Path(__file__).parents[1], f"python -m benchmarks.networks {name} {scenes}").seconds
        yield f"{name}, {PHOTOS[number]} photos, the plain loop: seconds", plain
        yield "  sgg extract: seconds", (tuned := timed(workspace.folder, "sgg extract").seconds)
        yield "  times as fast", plain / tuned


if __name__ == "__main__":
    plain_loop(sys.argv[1], Path(sys.argv[2]))
