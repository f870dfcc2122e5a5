import numpy as np
import pytest
import torch
from PIL import Image

from sgg.errors import UserError
from sgg.pipeline.features import batches
from sgg.pipeline.features import extractor as precision
from sgg.pipeline.networks.interface import Sizing
from sgg.structures.boxes import pairwise_iou
from tests.detectors import write_detector
from tests.pipeline.samples import (
    BOXES,
    CPU,
    assert_close,
    assert_same,
    extract,
    extractor,
    request,
    values,
    write_photo,
)

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return write_detector(tmp_path_factory.mktemp("detector"))


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Requests of every kind, of which the first four pad to one size."""
    folder = tmp_path_factory.mktemp("photos")
    sizes = [(120, 96), (126, 96), (250, 192), (128, 96), (150, 96)]
    photos = [write_photo(folder / f"{seed}.png", size, seed) for seed, size in enumerate(sizes)]
    return [
        request(photos[0], detected=True),
        request(photos[1], BOXES[:1], detected=True, training=True),
        request(photos[2], BOXES[:3] * 2),
        request(photos[3], None, detected=True, annotated=False),
        request(photos[4], detected=True),
    ]


@pytest.mark.parametrize(
    ("sizing", "size", "resized", "padded"),
    [
        (Sizing(600, 1000, pad=32), (500, 375), (800, 600), (800, 608)),
        (Sizing(600, 1000, pad=32), (200, 500), (400, 1000), (416, 1024)),
        (Sizing(800, 1333).with_short(400), (900, 300), (666, 222), (666, 222)),
        (Sizing(224, 448, patch=14), (500, 375), (294, 224), (294, 224)),
        (Sizing(224, 448, patch=14), (5000, 1), (448, 28), (448, 28)),
    ],
)
def test_photos_are_scaled_whole_with_a_capped_long_side(sizing, size, resized, padded):
    assert (sizing.resized(size), sizing.padded(size)) == (resized, padded)


def test_on_a_cpu_features_do_not_depend_on_the_other_requests(settings, mixed):
    networks = extractor(settings, precision="bfloat16")
    for each, together in zip(mixed, extract(networks, *mixed), strict=True):
        alone = extract(networks, each)[0]
        assert (alone.annotated is not None, alone.detected is not None) == (each.annotated, each.detected)
        for first, second in zip(alone[1:], together[1:], strict=True):
            assert_same(first or (), second or ())


def test_batches_hold_only_photos_that_pad_to_one_size(mixed, monkeypatch):
    monkeypatch.setattr(batches, "_capacity", lambda inputs, device: 3)
    found = batches.read_batches(mixed[::-1], [Sizing(96, 160, pad=32)], CPU)
    assert [[photo.number for photo in photos] for photos, _ in found] == [[0], [1, 2], [3, 4]]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("kind", ["fpn", "c4", "cascade"])
def test_a_batch_gives_what_its_photos_give_alone(tmp_path, mixed, monkeypatch, kind, device):
    settings, requests = write_detector(tmp_path, kind), mixed * 2
    expected = extract(extractor(settings), *requests)
    monkeypatch.setattr(batches, "_capacity", lambda inputs, device: 8)
    for alone, batched in zip(expected, extract(extractor(settings, torch.device(device)), *requests), strict=True):
        for first, second in zip(alone[1:], batched[1:], strict=True):
            assert (first is None) == (second is None)
            if first is not None:
                np.testing.assert_allclose(second.detections, first.detections, atol=1e-2)
                np.testing.assert_allclose(second.logits, first.logits, atol=1e-3)
                assert_close(values(second.roi), values(first.roi))
                assert_close(*(values(each.union[[0, *each.pairs[:, 2]]]) for each in (first, second)))


@needs_gpu
@pytest.mark.parametrize("source", ["rcnn", "dinov2", "detr"])
def test_a_gpu_in_its_chosen_precision_agrees_with_a_cpu(settings, mixed, source):
    chosen = {"rcnn": settings, "dinov2": {}, "detr": {"detector": "hf:facebook/detr-resnet-50", "backbone": None}}
    requests = [each._replace(detected=source != "dinov2") for each in mixed if each.annotated] * 2
    networks = extractor(chosen[source], torch.device("cuda"), size=128)
    networks.choose_precision(requests)
    exact = extract(extractor(chosen[source], size=128), *requests)
    for found, expected in zip(extract(networks, *requests), exact, strict=True):
        assert_close(values(found.annotated.union), values(expected.annotated.union))
        if source == "rcnn":
            assert pairwise_iou(found.detected.detections[:, :4], expected.detected.detections[:5, :4]).max() > 0.9


def test_an_unreadable_or_wrongly_sized_photo_fails_alone(settings, mixed, tmp_path):
    good = mixed[0]
    (tmp_path / "text.jpg").write_text("no photo")
    (tmp_path / "cut.png").write_bytes(good.path.read_bytes()[:2000])
    bad = [request(tmp_path / name) for name in ("text.jpg", "cut.png", "absent.jpg")] + [good._replace(size=(96, 120))]
    networks = extractor(settings)
    assert networks.choose_precision(bad) == "float32"
    assert networks.choose_precision([*bad, good]) == networks.choose_precision([good])
    *errors, result = extract(networks, *bad, good)
    for error, each in zip(errors, bad, strict=True):
        assert isinstance(error, UserError)
        assert each.path.name in str(error)
    assert "is 120 x 96, but annotated as 96 x 120" in str(errors[-1])
    assert result.size == (120, 96)


@pytest.mark.parametrize(
    ("mode", "size", "suffix"),
    [
        ("L", (40, 30), "jpg"),
        ("CMYK", (40, 30), "jpg"),
        ("RGBA", (40, 30), "png"),
        ("I;16", (40, 30), "png"),
        ("P", (40, 30), "gif"),
        ("RGB", (1, 1), "png"),
        ("RGB", (3000, 2), "png"),
    ],
)
def test_odd_and_blank_photos_give_finite_features_and_boxes_inside_them(settings, tmp_path, mode, size, suffix):
    Image.new(mode, size).save(path := tmp_path / f"odd.{suffix}")
    result = extract(extractor(settings), request(path, np.array([[0, 0, 1, 1]]), detected=True))[0]
    assert result.size == size
    assert [len(rows) for rows in result.annotated] == [1, 1, 0, 1, 0, 0]
    assert all(values(rows).isfinite().all() for features in result[1:] for rows in features[:2])
    low, high = np.split(result.detected.detections[:, :4], 2, axis=1)
    assert ((low >= 0) & (high > low) & (high <= size)).all()


def test_an_exif_rotation_is_applied_only_on_request(settings, mixed, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(mixed[0].path).transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    turned = request(tmp_path / "turned.png")
    plain, upright, stored = extract(extractor(settings), mixed[0], turned, turned._replace(upright=False))
    assert_same(plain.annotated, upright.annotated)
    assert (upright.size, stored.size) == ((120, 96), (96, 120))


def test_pair_budgets_limit_the_stored_unions(settings, mixed):
    networks = extractor(settings, detections=12, eval_pairs=20, train_pairs=2)
    evaluated = extract(networks, mixed[0])[0].detected
    trained = extract(networks, mixed[0]._replace(boxes=evaluated.detections[:, :4], training=True))[0].detected
    assert (len(evaluated.roi), len(evaluated.pairs), len(trained.pairs)) == (12, 20, 2)
    assert len(evaluated.union) == evaluated.pairs[:, 2].max() + 1 <= 21
    assert (np.diff(evaluated.detections[:, 4]) <= 0).all()


def test_sixteen_bits_are_chosen_only_if_allowed_and_close_enough(settings, mixed, monkeypatch):
    monkeypatch.setattr(precision, "has_bfloat16", lambda device: True)
    assert extractor(settings, precision="bfloat16").precision == "bfloat16"
    assert extractor(settings, precision="float16").precision == "float32"
    networks = extractor(settings)
    assert networks.choose_precision(mixed) == networks.precision == "bfloat16"
    networks.settings = networks.settings.model_copy(update={"precision": "float32"})
    assert networks.choose_precision(mixed) == networks.precision == "float32"
    monkeypatch.setattr(precision, "WORST_COSINE", 0.9999999)
    assert extractor(settings).choose_precision(mixed) == "float32"
