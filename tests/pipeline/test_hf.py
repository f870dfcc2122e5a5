import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

from sgg.errors import UserError
from sgg.pipeline.networks.hf import mixed
from sgg.pipeline.networks.weights import locate
from sgg.runtime.devices import has_bfloat16, threads
from sgg.structures.boxes import pairwise_iou
from tests.detectors import write_detector
from tests.pipeline.samples import BOXES, assert_close, extract, extractor, request, slow_pool, values, write_photo

DINO = {"backbone": "hf:facebook/dinov2-small"}
DETR = {"detector": "hf:facebook/detr-resnet-50", "backbone": None}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 8, 16, 16], "depths": [1, 1, 1, 1]}
VIT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16, "patch_size": 8}


def normalized(photo, size, resample):
    pixels = torch.from_numpy(np.array(Image.open(photo).convert("RGB").resize(size, resample))) / 255
    return ((pixels - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])).permute(2, 0, 1)[None]


def saved(model, folder):
    model.save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 96, "width": 96}).save_pretrained(folder)
    return f"hf:{folder}"


@pytest.fixture(scope="module")
def photo(tmp_path_factory):
    return write_photo(tmp_path_factory.mktemp("photos") / "photo.png")


@pytest.fixture(scope="module")
def real(test_data):
    """A real 500 x 375 photo, and its boxes."""
    scene = json.loads((test_data / "vg-photos" / "scenes.jsonl").read_text().splitlines()[0])
    return test_data / "vg-photos" / scene["image"], np.array([each["box"] for each in scene["objects"]], np.float32)


@torch.no_grad()
def test_dinov2s_stored_features_agree_with_a_float32_computation(real):
    path, boxes = real
    networks = extractor(DINO)
    networks.choose_precision([request(path, boxes)])
    size, found, _ = extract(networks, request(path, boxes))[0]
    width, height = networks.networks[0].sizing.resized(size)
    assert (height, width % 14) == (224, 0)
    assert abs(width - 224 * size[0] / size[1]) <= 7
    model = transformers.AutoModel.from_pretrained(locate(networks.settings, path).backbone.path)
    tokens = model(normalized(path, (width, height), Image.Resampling.BICUBIC)).last_hidden_state[0, 1:]
    feature_map = tokens.T.reshape(384, 16, width // 14)
    scale = np.tile([width / 14 / size[0], 16 / size[1]], 2)
    assert_close(values(found.roi), torch.stack([slow_pool(feature_map, box * scale, 2) for box in boxes]))
    assert_close(values(found.union[:1]), slow_pool(feature_map, np.array([0, 0, *size]) * scale, 2)[None])


@torch.no_grad()
def test_detr_gives_its_own_boxes_logits_and_projected_map(real):
    path, _ = real
    networks = extractor(DETR, size=192, min_score=0.5)
    size, _, found = extract(networks, request(path, None, detected=True, annotated=False))[0]
    model = transformers.DetrForObjectDetection.from_pretrained(locate(networks.settings, path).detector.path)
    maps = []
    model.model.input_projection.register_forward_hook(lambda _, __, output: maps.append(output[0]))
    output = model(normalized(path, networks.networks[0].sizing.resized(size), Image.Resampling.BILINEAR))
    scores, labels = output.logits[0].softmax(1)[:, :-1].max(1)
    best = scores.argsort(descending=True)[: int((scores > 0.5).sum())]
    centres, sides = output.pred_boxes[0, best].split(2, dim=1)
    shares = torch.cat([centres - sides / 2, centres + sides / 2], dim=1).clamp(0, 1).numpy()
    assert len(best) >= 2
    np.testing.assert_allclose(found.detections, np.column_stack([shares * np.tile(size, 2), scores[best]]), atol=0.02)
    names = [networks.shape.classes[label] for label in found.logits.argmax(1)]
    assert names == [model.config.id2label[label] for label in labels[best].tolist()]
    cells = np.tile(maps[0].shape[:0:-1], 2)
    exact = torch.stack([slow_pool(maps[0], box * cells, 2) for box in shares])
    assert_close(values(found.roi), exact)

    given = np.array([found.detections[1, :4] + 1, [0, 0, 3, 3]], np.float32)
    logits = extract(networks, request(path, given))[0].annotated.logits
    assert logits[0].argmax() == found.logits[1].argmax()
    assert not logits[1].any()

    networks.choose_precision([request(path, None)])
    tuned = extract(networks, request(path, found.detections[:, :4], detected=True))[0]
    assert_close(values(tuned.annotated.roi), exact)
    assert pairwise_iou(tuned.detected.detections[:, :4], found.detections[:1, :4]).max() > 0.9


@pytest.mark.parametrize(
    ("name", "options", "channels"),
    [
        ("ViTForImageClassification", VIT, 16),
        ("Dinov2WithRegistersModel", VIT, 16),
        ("CLIPVisionModel", VIT, 16),
        ("ResNetForImageClassification", RESNET, 16),
        ("ConvNextModel", {"hidden_sizes": [8, 8, 8, 24], "depths": [1, 1, 1, 1]}, 24),
    ],
)
def test_token_and_convolutional_backbones_load_from_a_folder(tmp_path, photo, name, options, channels):
    kind = getattr(transformers, name)
    networks = extractor({"backbone": saved(kind(kind.config_class(**options)), tmp_path)}, grid=3)
    found = extract(networks, request(photo))[0].annotated
    assert (networks.shape.channels, networks.shape.logits) == (channels, 0)
    assert (found.roi.shape, len(found.logits)) == ((4, 9 * channels + 4), 0)
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in networks.networks[0].modules())


def test_with_both_the_detector_gives_boxes_and_logits_and_the_backbone_features(tmp_path, photo):
    detector = write_detector(tmp_path / "detector")
    backbone = {"backbone": saved(transformers.ViTModel(transformers.ViTConfig(**VIT)), tmp_path)}
    networks = extractor({**detector, **backbone})
    both = extract(networks, request(photo, detected=True))[0]
    alone = extract(extractor(detector), request(photo, detected=True))[0]
    assert (networks.shape.roi, networks.shape.logits, networks.shape.class_boxes) == (64, 4, True)
    np.testing.assert_array_equal(both.detected.detections, alone.detected.detections)
    for found, scored, boxes in zip(both[1:], alone[1:], (BOXES, alone.detected.detections[:, :4]), strict=True):
        np.testing.assert_array_equal(found.logits, scored.logits)
        np.testing.assert_array_equal(found.roi, extract(extractor(backbone), request(photo, boxes))[0].annotated.roi)
    assert networks.choose_precision([request(photo)]) == networks.precision


def test_a_model_whose_weights_are_missing_or_misshapen_is_refused(tmp_path):
    backbone = saved(transformers.ViTModel(transformers.ViTConfig(**VIT)), tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    del weights["embeddings.cls_token"]
    save_file({**weights, "layernorm.bias": torch.zeros(3)}, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match=r"missing embeddings\.cls_token; wrong shape of layernorm\.bias"):
        extractor({"backbone": backbone})


def test_a_model_in_the_wrong_role_is_refused(tmp_path):
    with pytest.raises(UserError, match="cannot be loaded as a detector"):
        extractor({"detector": DINO["backbone"], "backbone": None})
    text = transformers.BertModel(transformers.BertConfig(**VIT, vocab_size=9))
    with pytest.raises(UserError, match="gives no feature map"):
        extractor({"backbone": saved(text, tmp_path)})


@pytest.mark.skipif(not has_bfloat16(torch.device("cpu")), reason="this CPU has no bfloat16")
def test_siglip_passes_the_check_for_16_bits(real):
    networks = extractor({"backbone": "hf:google/siglip-base-patch16-224"})
    assert networks.choose_precision([request(*real)]) == "bfloat16"


@pytest.mark.parametrize("masked", [False, True])
def test_the_cpus_attention_agrees_with_torchs_in_float32(masked, monkeypatch):
    monkeypatch.setattr(mixed, "_SCORES_AT_ONCE", 100)
    torch.manual_seed(0)
    queries, keys, values = (torch.randn(2, 3, count, 8).bfloat16() for count in (11, 20, 20))
    mask = torch.rand(2, 1, 11, 20) > 0.3 if masked else None
    layer = SimpleNamespace(is_causal=False)
    found, _ = mixed.attend(layer, queries, keys + 3, values, mask, scaling=0.2)
    exact = torch.nn.functional.scaled_dot_product_attention(
        queries.float(), (keys + 3).float(), values.float(), mask, scale=0.2
    )
    torch.testing.assert_close(found.float(), exact.transpose(1, 2), atol=0.02, rtol=0)


def test_photos_that_share_the_cores_get_the_features_that_each_gets_alone(tmp_path):
    networks = extractor(DETR, size=96, min_score=0)
    photos = [tmp_path / f"{number}.png" for number in range(6)]
    for number, path in enumerate(photos):
        Image.open(write_photo(path)).rotate(50 * number).save(path)
    requests = [request(path, detected=True) for path in photos]
    with threads(1):
        alone = [extract(networks, own)[0] for own in requests]
    with threads(2):
        np.testing.assert_equal(extract(networks, *requests), alone)
        assert torch.get_num_threads() == 2
