"""Detectron2's X-101-32x8d-FPN as it ships, against the same network in sgg, on 600 x 800 images."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from PIL import Image
from torch import Tensor, nn

from sgg.cache.rows import unpack
from sgg.console import quiet
from sgg.pipeline.features.extractor import Extracted, Extractor, Request, cosines
from sgg.pipeline.features.pairs import all_pairs, distinct_unions
from sgg.pipeline.features.pooling import SummedAreas
from sgg.pipeline.networks.interface import Pixels
from sgg.pipeline.networks.rcnn.config import find_config, for_inference, read_config
from sgg.settings.overrides import merge
from sgg.settings.sections import ExtractSettings

with quiet():
    from detectron2.layers import FrozenBatchNorm2d
    from detectron2.structures import Boxes

    from sgg.pipeline.networks.rcnn.detectron import box_config, build

NAME = "COCO-Detection/faster_rcnn_X_101_32x8d_FPN_3x.yaml"
SIZE = (800, 600)
BOXES = 11
_AS_FOR_VG150 = {"MODEL.ROI_HEADS.NUM_CLASSES": 150, "INPUT": {"MIN_SIZE_TEST": 600, "MAX_SIZE_TEST": 1000}}
_RESIDUAL_GAIN = 0.1


def picture(size: tuple[int, int], seed: int) -> Image.Image:
    """Noise with as much contrast at every scale, as photos have."""
    generator = np.random.default_rng(seed)
    layers = [Image.fromarray(generator.integers(0, 256, (n, n, 3), np.uint8)) for n in (3, 6, 12, 24, 48, 96, 192)]
    total = np.mean([np.asarray(layer.resize(size, Image.Resampling.BICUBIC)) for layer in layers], axis=0)
    return Image.fromarray(((total - 128) * 2.5 + 118).clip(0, 255).astype(np.uint8))


def write_x101(folder: Path) -> tuple[Path, Path]:
    """Write a config and seeded weights, and return their paths.

    The weights are untrained, but scaled as training leaves them: each batch norm holds the statistics of its input on
    a generated picture, and residual branches have small gains. With Detectron2's own initial values, activations
    explode with depth, and rounding errors say nothing about a trained network's.
    """
    values = for_inference(merge(read_config(find_config(NAME, folder / NAME)), _AS_FOR_VG150))
    with quiet(), torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        model = build(box_config(values, NAME), NAME).eval()
        for name, module in model.named_modules():
            if isinstance(module, FrozenBatchNorm2d):
                module.weight.fill_(_RESIDUAL_GAIN if name.endswith("conv3.norm") else 1.0)
                module.bias.copy_(module.weight * torch.randn_like(module.bias) * 0.2)
                module.register_forward_pre_hook(_calibrate)
        model.backbone(_stock_input(model, picture((320, 256), seed=0)))
        nn.init.normal_(model.roi_heads.box_predictor.cls_score.weight, std=0.1)  # or no score passes the threshold
    folder.mkdir(parents=True, exist_ok=True)
    config, weights = folder / "x101.yaml", folder / "x101.pth"
    config.write_text(yaml.safe_dump(values))
    torch.save({"model": model.state_dict()}, weights)
    return config, weights


def _calibrate(norm: Any, inputs: tuple[Tensor]) -> None:
    norm.running_var, norm.running_mean = torch.var_mean(inputs[0], (0, 2, 3))


def _stock_input(model: Any, photo: Image.Image) -> Tensor:
    bgr = torch.from_numpy(np.array(photo)).permute(2, 0, 1).flip(0).contiguous()
    return model.preprocess_image([{"image": bgr}]).tensor


def _seconds(work: Callable[[], object], device: torch.device, repeats: int) -> float:
    """The median, after one run to warm up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


@torch.inference_mode()
def run(scratch: Path, device: torch.device | str = "cpu", repeats: int = 7) -> dict[str, float]:
    """Seconds an image, and the cosines of sgg's stored rows to the stock float32 features.

    The backbones take one image at a time and compute every level. `extractor_seconds` covers decoding, batching,
    pooling and packing too, but not writing.
    """
    device = torch.device(device)
    config, weights = write_x101(scratch)
    picture(SIZE, seed=1).save(scratch / "x101.jpg", quality=90)
    photo = Image.open(scratch / "x101.jpg")
    generator = np.random.default_rng(0)
    sides = np.exp(generator.uniform(np.log(0.05), 0, (BOXES, 2))) * SIZE
    corners = generator.random((BOXES, 2)) * (SIZE - sides)
    boxes = np.column_stack([corners, corners + sides]).astype(np.float32)

    with quiet():
        stock = build(box_config(read_config(config), NAME), NAME).eval().to(device)
    stock.load_state_dict(torch.load(weights)["model"])
    images, heads, given = _stock_input(stock, photo), stock.roi_heads, [Boxes(torch.tensor(boxes, device=device))]

    def stock_features() -> tuple[Tensor, Tensor]:
        maps = stock.backbone(images)
        return heads.box_head(heads.box_pooler([maps[name] for name in heads.box_in_features], given)), maps["p4"]

    settings = ExtractSettings(detector=f"detectron2:{config}", weights=str(weights), backbone=None)
    extractor = Extractor(settings, scratch, device)
    request = Request(scratch / "x101.jpg", SIZE, True, boxes, annotated=True, detected=False, training=False)
    bits = 32 if extractor.choose_precision([request]) == "float32" else 16
    source = extractor.networks[0]
    pixels = Pixels.stack([source.sizing.resize(photo)], [SIZE], source.sizing, device)

    def tuned_backbone() -> list[Tensor]:
        pyramid = source(pixels).pyramid
        return [pyramid[name] for name in stock.backbone.output_shape()]

    [(_, result)] = extractor.run([request])
    assert isinstance(result, Extracted) and result.annotated is not None
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        vectors, feature_map = (values.cpu() for values in stock_features())
    unions = torch.from_numpy(distinct_unions(boxes, all_pairs(BOXES), SIZE)[0]) / 16
    pooled = SummedAreas(feature_map).pool(torch.zeros(len(unions), dtype=torch.long), unions, settings.grid)
    stored = (unpack(torch.from_numpy(rows)) for rows in (result.annotated.roi, result.annotated.union))
    agreement = torch.cat(list(map(cosines, stored, (vectors, pooled))))
    requests = [request] * (256 if device.type == "cuda" else 4)
    return {
        "stock_backbone_seconds": _seconds(lambda: stock.backbone(images), device, repeats),
        "stock_features_seconds": _seconds(stock_features, device, repeats),
        "tuned_backbone_seconds": _seconds(tuned_backbone, device, repeats),
        "extractor_seconds": _seconds(lambda: list(extractor.run(requests)), device, repeats) / len(requests),
        "tuned_bits": bits,
        "mean_cosine": agreement.mean().item(),
        "worst_cosine": agreement.min().item(),
    }
