"""Each family of Hugging Face networks in a published configuration, against the library's own way to run it."""

import json
import shutil

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image

from sgg.errors import UserError
from sgg.pipeline.features import extractor as extractor_module
from sgg.pipeline.networks.weights import locate
from sgg.settings.sections import ExtractSettings
from tests.faults.network import cut_off
from tests.pipeline.samples import (
    assert_close,
    assert_same,
    extract,
    extractor,
    request,
    slow_pool,
    values,
    write_photo,
)

SHARES = np.array([[0, 0, 1, 1], [0.05, 0.1, 0.3, 0.5], [0.6, 0.4, 0.95, 0.7]], np.float32)


@pytest.fixture
def folder(tmp_path):
    torch.manual_seed(0)
    yield tmp_path / "model"
    shutil.rmtree(tmp_path / "model")  # hundreds of megabytes


def noisy_photo(path, side):
    """Sharp, so that interpolations differ, and with unequal channels."""
    pixels = np.random.default_rng(0).integers(0, [256, 128, 64], (side // 3, side // 3, 3), np.uint8)
    Image.fromarray(pixels).save(path)
    return path


def calibrated(model, run):
    """With a new model's batch norms, activations would fade until the image made no difference."""
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = 1.0
    if any(isinstance(norm, torch.nn.BatchNorm2d) for norm in model.modules()):
        with torch.no_grad():
            run(model.train())
    return model.eval()


def assert_features(folder, photo, feature_map):
    networks = extractor({"backbone": f"hf:{folder}"}, dtype="float16")
    found = extract(networks, request(photo, SHARES * Image.open(photo).width))[0].annotated
    exact = torch.stack([slow_pool(feature_map, box * feature_map.shape[1], 2) for box in SHARES])
    assert_close(values(found.roi) - exact.mean(0), exact - exact.mean(0))
    return networks


def as_map(hidden, side):
    return hidden[0] if hidden.ndim == 4 else hidden[0, -(side**2) :].T.unflatten(1, (side, side))


@pytest.mark.parametrize(
    ("name", "processor", "side", "cells", "options"),
    [
        ("SwinModel", "ViT", 224, 7, {}),
        ("MobileViTModel", "MobileViT", 256, 8, {}),
        ("ViTMAEModel", "ViT", 224, 14, {"noise": torch.arange(196)[None]}),
        ("ResNetModel", "ConvNext", 224, 7, {}),
        ("CLIPModel", "CLIP", 224, 7, {}),
    ],
)
@torch.no_grad()
def test_a_backbone_is_fed_as_its_own_processor_feeds_it(folder, tmp_path, name, processor, side, cells, options):
    kind, photo = getattr(transformers, name), noisy_photo(tmp_path / "photo.png", side)
    sizes = {"ConvNext": {"size": {"shortest_edge": side}}}.get(processor, {})
    processor = getattr(transformers, f"{processor}ImageProcessor")(**sizes)
    uncropped = Image.open(photo).resize((side, side), processor.resample)
    pixels = processor(uncropped, do_resize=False, do_center_crop=False, return_tensors="pt").pixel_values
    model = kind(kind.config_class())
    vision = calibrated(getattr(model, "vision_model", model), lambda own: own(pixels))
    model.save_pretrained(folder)
    if name == "CLIPModel":  # as a processor with a tokenizer saves it
        (folder / "processor_config.json").write_text(
            json.dumps({"image_processor": json.loads(processor.to_json_string())})
        )
    else:
        processor.save_pretrained(folder)
    model.config.mask_ratio = 0.0
    networks = assert_features(folder, photo, as_map(vision(pixels, **options).last_hidden_state, cells))

    strip = write_photo(tmp_path / "strip.png", (900, 40))
    before, _, after = extract(networks, request(photo, SHARES), request(strip, SHARES), request(photo, SHARES))
    assert_same(before.annotated, after.annotated)
    assert_same(before.annotated, extract(networks, request(photo, SHARES))[0].annotated)


@pytest.mark.parametrize(
    ("name", "cells"),
    [("resnet18.a1_in1k", 7), ("mambaout_femto", 0), ("vit_tiny_patch16_224", 14), ("swin_tiny_patch4_window7_224", 0)],
)
@torch.no_grad()
def test_a_timm_model_is_fed_as_timm_feeds_it(folder, tmp_path, name, cells):
    model, photo = timm.create_model(name), noisy_photo(tmp_path / "photo.png", 224)
    config = timm.data.resolve_model_data_config(model) | {"crop_pct": 1.0}
    pixels = timm.data.create_transform(**config)(Image.open(photo))[None]
    timm.models._hub.save_for_hf(calibrated(model, lambda own: own(pixels)), folder, safe_serialization=True)
    hidden = model.forward_features(pixels)
    networks = assert_features(folder, photo, as_map(hidden, cells) if cells else hidden[0].permute(2, 0, 1))
    assert extract(networks, request(write_photo(tmp_path / "wide.png", (200, 96))))[0].annotated.roi.any()


def test_a_network_that_answers_differently_each_time_is_refused(folder, monkeypatch):
    timm.models._hub.save_for_hf(timm.create_model("resnet18"), folder, safe_serialization=True)
    monkeypatch.setattr(timm.models.ResNet, "forward_features", lambda _, images: torch.rand_like(images))
    with pytest.raises(UserError, match="other features each time"):
        extractor({"backbone": f"hf:{folder}"})


@pytest.mark.parametrize(
    ("name", "processor", "options"),
    [
        ("ConditionalDetr", "ConditionalDetr", {}),
        ("DeformableDetr", "DeformableDetr", {}),
        ("DabDetr", "ConditionalDetr", {}),
        ("RTDetr", "RTDetr", {"anchor_image_size": [640, 640]}),
    ],
)
def test_a_descendant_of_detr_detects_in_any_shape_and_in_the_precision_that_it_chose(
    folder, tmp_path, monkeypatch, name, processor, options
):
    monkeypatch.setattr(extractor_module, "candidates", lambda device: ["bfloat16"])
    kind = getattr(transformers, f"{name}ForObjectDetection")
    kind(kind.config_class(num_labels=3, **options)).save_pretrained(folder)
    getattr(transformers, f"{processor}ImageProcessor")().save_pretrained(folder)
    networks = extractor({"detector": f"hf:{folder}", "backbone": None}, size=128, min_score=0, detections=6)
    wanted = request(write_photo(tmp_path / "photo.png"), detected=True)
    networks.choose_precision([wanted])
    found = extract(networks, wanted)[0].detected
    assert (found.logits.shape, found.roi.shape) == ((6, 4), (6, 4 * 256 + 4))
    assert not found.logits[:, 0].any()


def test_a_detr_whose_config_only_names_its_backbone_loads_without_the_hub(folder, tmp_path):
    """This is how Transformers 4.57 saves one."""
    settings = {"detector": "hf:facebook/detr-resnet-50", "backbone": None}
    shutil.copytree(locate(ExtractSettings(**settings), tmp_path).detector.path, folder)
    config = json.loads((folder / "config.json").read_text()) | {"backbone": "resnet50", "backbone_config": None}
    config |= {"backbone_kwargs": {"in_chans": 3, "out_indices": [1, 2, 3, 4]}, "use_pretrained_backbone": True}
    (folder / "config.json").write_text(json.dumps(config | {"use_timm_backbone": True}))
    with cut_off() as attempts:
        networks = extractor(settings, detector=f"hf:{folder}", size=64)
    assert attempts == [] and "person" in networks.shape.classes
