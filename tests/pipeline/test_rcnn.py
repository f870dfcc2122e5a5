import json

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.ops import nms

from sgg.errors import UserError
from sgg.pipeline.features import extractor as extractor_module
from sgg.pipeline.networks.checkpoints import read_weights
from sgg.pipeline.networks.rcnn.proposals import choose_detections
from sgg.settings.sections import ExtractSettings
from sgg.structures.boxes import pairwise_iou, union
from tests.detectors import CLASSES, stock_model, write_detector
from tests.pipeline.samples import BOXES, assert_same, extract, extractor, request, slow_pool, values, write_photo

structures = pytest.importorskip("detectron2.structures")
pytestmark = pytest.mark.filterwarnings("ignore:torch.meshgrid")


@pytest.fixture(scope="module")
def photo(tmp_path_factory):
    return write_photo(tmp_path_factory.mktemp("photos") / "photo.png")


@pytest.fixture(scope="module")
def fpn(tmp_path_factory):
    return write_detector(tmp_path_factory.mktemp("fpn"))


def stock_maps(model, photo, size):
    bgr = np.array(Image.open(photo).resize(size, Image.Resampling.BILINEAR))[..., ::-1].copy()
    images = model.preprocess_image([{"image": torch.from_numpy(bgr).permute(2, 0, 1)}])
    return images, model.backbone(images.tensor)


def stock_vectors(model, maps, boxes):
    heads, boxes = model.roi_heads, [structures.Boxes(torch.as_tensor(boxes))]
    if hasattr(heads, "res5"):
        return heads.res5(heads.pooler([maps["res4"]], boxes)).mean((2, 3))
    head = heads.box_head[-1] if isinstance(heads.box_head, torch.nn.ModuleList) else heads.box_head
    return head(heads.box_pooler([maps[name] for name in heads.box_in_features], boxes))


@pytest.mark.parametrize(("kind", "level"), [("fpn", "p4"), ("c4", "res4"), ("dc5", "res5"), ("cascade", "p4")])
def test_features_are_those_of_detectron2s_own_pooler_and_box_head(tmp_path, photo, kind, level):
    networks = extractor(write_detector(tmp_path, kind), dtype="float16", size=384)  # large enough for three levels
    found = extract(networks, request(photo))[0].annotated
    model = stock_model(tmp_path)
    _, maps = stock_maps(model, photo, (480, 384))
    vectors = stock_vectors(model, maps, BOXES * 4)
    torch.testing.assert_close(values(found.roi), vectors, rtol=2e-3, atol=1e-4)
    if kind != "cascade":
        logits = model.roi_heads.box_predictor(vectors)[0]
        np.testing.assert_allclose(found.logits, logits[:, [3, 0, 1, 2]], atol=1e-4)
    for first, second, row in found.pairs:
        expected = slow_pool(maps[level][0], union(BOXES[first], BOXES[second]) * 4 / 16, 2)
        torch.testing.assert_close(values(found.union)[int(row)], expected, rtol=2e-3, atol=1e-4)
    assert networks.shape.classes == ("__background__", *CLASSES)
    assert (networks.shape.roi, networks.shape.union) == (vectors.shape[1], len(expected))


@pytest.mark.parametrize("kind", ["fpn", "c4", "dc5", "cascade"])
def test_detections_are_detectron2s_own_with_one_class_for_each_proposal(tmp_path, photo, kind):
    options = {"MODEL.ROI_HEADS": {"SCORE_THRESH_TEST": 0.01, "NMS_THRESH_TEST": 0.3}, "TEST.DETECTIONS_PER_IMAGE": 999}
    networks = extractor(write_detector(tmp_path, kind, options=options), dtype="float16")
    found = extract(networks, request(photo, detected=True))[0].detected
    model = stock_model(tmp_path)
    images, maps = stock_maps(model, photo, (120, 96))
    stock = model.roi_heads(images, maps, model.proposal_generator(images, maps)[0])[0][0]
    rows = torch.cat([stock.pred_boxes.tensor, stock.scores[:, None]], dim=1).numpy()
    distances = np.abs(found.detections[:, None] - rows)
    same = (distances[..., :4].max(2) <= 1) & (distances[..., 4] < 1e-4)  # ours are at least a pixel wide
    assert len(same) > 5
    assert same.any(1).all()
    assert same[0, 0]
    assert len(np.unique(found.logits, axis=0)) == len(found.logits)
    labels = stock.pred_classes.numpy()[same.argmax(1)] + 1
    every = np.arange(len(labels))
    np.testing.assert_allclose(torch.tensor(found.logits).softmax(1)[every, labels], found.detections[:, 4], atol=1e-5)
    boxes = found.detections[:, :4]
    torch.testing.assert_close(values(found.roi), stock_vectors(model, maps, boxes), rtol=2e-3, atol=1e-4)
    assert networks.shape.class_boxes == (kind != "cascade") == bool(len(found.class_boxes))
    if kind != "cascade":
        np.testing.assert_array_equal(found.class_boxes.reshape(-1, 4, 4)[every, labels], boxes)


@pytest.mark.parametrize("limit", [1, 5, 80, 300])
def test_the_choice_of_detections_equals_suppression_class_by_class(limit):
    generator = torch.Generator().manual_seed(limit)
    corners = torch.rand(400, 1, 2, generator=generator) * 60 + torch.rand(400, 6, 2, generator=generator) * 5
    boxes = torch.cat([corners, corners + 30], dim=2)
    probabilities = (torch.randn(400, 7, generator=generator) * 2).softmax(1)[:, 1:]
    surviving = torch.zeros_like(probabilities)
    for label in range(6):
        rows = (probabilities[:, label] > 0.01).nonzero()[:, 0]
        rows = rows[nms(boxes[rows, label], probabilities[rows, label], 0.3)[:300]]
        surviving[rows, label] = probabilities[rows, label]
    scores, labels = surviving.max(1)
    best = scores.argsort(descending=True)[: min(limit, int((scores > 0).sum()))]
    proposals, classes = choose_detections(boxes, probabilities, ExtractSettings(detections=limit))
    assert (proposals.tolist(), classes.tolist()) == (best.tolist(), labels[best].tolist())


def test_a_maskrcnn_benchmark_checkpoint_gives_that_codes_own_output(test_data):
    folder = test_data / "maskrcnn-tiny"
    expected = {key: np.array(value) for key, value in json.loads((folder / "expected.json").read_text()).items()}
    networks = extractor({"detector": f"maskrcnn:{folder / 'model_final.pth'}", "backbone": None}, dtype="float16")
    _, given, found = extract(networks, request(folder / "picture.png", expected["given_boxes"], detected=True))[0]
    np.testing.assert_allclose(values(given.roi), expected["given_features"], atol=1e-3, rtol=2**-11)  # as stored
    np.testing.assert_allclose(given.logits, expected["given_logits"], atol=1e-3)
    probabilities = torch.tensor(found.logits).softmax(1).numpy()
    labels = np.abs(probabilities - found.detections[:, 4:]).argmin(1)
    near = np.abs(found.detections[:, None, :4] - expected["detection_boxes"]).max(2) <= 0.5
    matched = (near & (labels[:, None] == expected["detection_labels"])).any(0).sum()
    assert matched >= 76
    assert found.class_boxes.shape == (80, 7 * 4)


def test_annotations_never_change_an_evaluation_images_detections(fpn, photo):
    networks = extractor(fpn)
    bare = request(photo, None, detected=True, annotated=False)
    without, with_boxes = extract(networks, bare, request(photo, detected=True))
    assert without.annotated is None
    assert_same(without.detected, with_boxes.detected)
    assert_same(with_boxes.annotated, extract(networks, request(photo))[0].annotated)


def test_a_training_image_proposes_its_annotated_boxes_and_pairs_only_their_matches(tmp_path, photo):
    options = {"MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS": [1e6] * 4}  # so that proposals stay where they are
    networks = extractor(write_detector(tmp_path, options=options), nms=1.0, detections=300)
    trained, evaluated = extract(networks, *(request(photo, detected=True, training=flag) for flag in (True, False)))
    overlaps = pairwise_iou(trained.detected.detections[:, :4], BOXES)
    assert (overlaps.max(0) > 0.99).all()
    assert (pairwise_iou(evaluated.detected.detections[:, :4], BOXES).max(0) < 0.99).any()
    assert set(trained.detected.pairs[:, :2].ravel()) == set(np.flatnonzero(overlaps.max(1) >= 0.5))
    assert len(trained.detected.class_boxes) == 0


@pytest.mark.parametrize("kind", ["fpn", "c4", "cascade"])
def test_an_image_without_boxes_or_detections_keeps_its_scene(tmp_path, photo, kind):
    networks = extractor(write_detector(tmp_path, kind), min_score=1.0)
    for features in extract(networks, request(photo, BOXES[:0], detected=True))[0][1:]:
        assert [len(rows) for rows in features] == [0, 1, 0, 0, 0, 0]
        assert (features.roi.shape[1], features.logits.shape[1]) == (networks.shape.roi + 4, 4)


def test_a_level_that_no_box_reads_is_not_computed(fpn, photo):
    networks = extractor(fpn, size=384)
    computed = []
    for name, module in networks.networks[0].backbone.named_children():
        module.register_forward_hook(lambda *_, name=name: computed.append(name))
    extract(networks, request(photo, BOXES[2:3]))
    assert set(computed) == {"bottom_up", "fpn_lateral5", "fpn_lateral4", "fpn_output4"}


def scaled_weights(settings, factor):
    saved = torch.load(settings["weights"])
    saved["model"]["backbone.bottom_up.stem.conv1.norm.weight"] *= factor
    torch.save(saved, settings["weights"])
    return settings


@pytest.mark.parametrize("detected", [False, True])
def test_a_photo_that_overflows_float16_is_redone_in_float32(tmp_path, photo, monkeypatch, detected):
    monkeypatch.setattr(extractor_module, "candidates", lambda device: ["float16"])
    settings = scaled_weights(write_detector(tmp_path), 1e5)
    wanted = request(photo, detected=detected)
    networks = extractor(settings, precision="float16", size=32)
    assert networks.precision == "float16"
    assert_same(extract(networks, wanted)[0].annotated, extract(extractor(settings, size=32), wanted)[0].annotated)
    assert networks.choose_precision([wanted]) == networks.precision == "float32"


@pytest.mark.parametrize("annotated", [False, True])
def test_features_that_are_never_finite_are_an_error(tmp_path, photo, annotated):
    networks = extractor(scaled_weights(write_detector(tmp_path), torch.nan))
    error = extract(networks, request(photo, annotated=annotated, detected=not annotated))[0]
    assert isinstance(error, UserError)
    assert "photo.png gives features that are not finite" in str(error)


@pytest.mark.parametrize(
    ("size", "resized"),
    [
        ((500, 333), (900, 600)),
        ((333, 500), (600, 900)),
        ((500, 281), (1000, 562)),
        ((500, 123), (1000, 246)),
        ((1024, 417), (999, 407)),
        ((5000, 1), (1000, 32)),
    ],
)
def test_maskrcnn_benchmark_rounds_the_long_side_down(size, resized):
    from sgg.pipeline.networks.rcnn.maskrcnn import _CONVENTIONS

    assert _CONVENTIONS.sizing.resized(size) == resized


@pytest.mark.parametrize("variant", ["attributes", "class-agnostic"])
def test_a_maskrcnn_head_takes_its_widths_from_the_tensors(test_data, tmp_path, variant):
    folder = test_data / "maskrcnn-tiny"
    expected = {key: np.array(value) for key, value in json.loads((folder / "expected.json").read_text()).items()}
    weights, features = read_weights(folder / "model_final.pth"), expected["given_features"]
    half = features.shape[1] // 2
    for key, value in list(weights.items()):
        if variant == "class-agnostic" and ".predictor.bbox_pred." in key:
            weights[key] = value[:8]
        elif variant == "attributes" and ".fc7." in key:
            weights[key], weights[key.replace(".box.", ".attribute.")] = value[:half], value[half:]
        elif variant == "attributes" and ".box.predictor." in key and value.ndim == 2:
            weights[key] = value[:, :half]
    torch.save({"model": weights}, tmp_path / "model.pth")
    networks = extractor({"detector": f"maskrcnn:{tmp_path / 'model.pth'}", "backbone": None}, dtype="float16")
    _, given, found = extract(networks, request(folder / "picture.png", expected["given_boxes"], detected=True))[0]
    np.testing.assert_allclose(
        values(given.roi), features[:, : half if variant == "attributes" else None], atol=1e-3, rtol=2**-11
    )
    assert len(found.detections) > 5 and networks.shape.class_boxes == (variant == "attributes")
