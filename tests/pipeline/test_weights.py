import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from safetensors.torch import save_file

from sgg.errors import UserError
from sgg.pipeline.networks.rcnn import config
from sgg.pipeline.networks.weights import fingerprint, locate
from sgg.settings.sections import ExtractSettings
from sgg.workspace import Workspace
from tests.detectors import write_detector
from tests.pipeline.samples import assert_same, extract, extractor, request, write_photo

ZOO = "COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml"


@pytest.fixture
def settings(tmp_path):
    return write_detector(tmp_path)


def located(home, **settings):
    return locate(ExtractSettings(**{"backbone": None, **settings}), home)


def test_a_fingerprint_follows_content_and_not_names(tmp_path, settings):
    (tmp_path / "params.yaml").write_text(yaml.safe_dump({"extract": settings}))
    original = fingerprint(Workspace.open(tmp_path))
    shutil.copy(tmp_path / "model.pth", tmp_path / "moved.pth")
    (tmp_path / "heir.yaml").write_text("_BASE_: config.yaml\nMODEL: {WEIGHTS: /elsewhere.pkl}\nSOLVER: {MAX_ITER: 1}")
    assert located(tmp_path, detector="detectron2:heir.yaml", weights="moved.pth").fingerprint() == original
    write_detector(tmp_path, options={"MODEL.RPN.NMS_THRESH": 0.5})
    assert located(tmp_path, detector="detectron2:heir.yaml", weights="moved.pth").fingerprint() != original
    write_detector(tmp_path, seed=1)
    assert fingerprint(Workspace.open(tmp_path)) != original


def test_a_copy_of_a_hub_model_has_its_fingerprint(tmp_path):
    files = located(tmp_path, backbone="hf:facebook/dinov2-small")
    shutil.copytree(files.backbone.path, tmp_path / "copy")
    assert located(tmp_path, backbone="hf:copy").fingerprint() == files.fingerprint()
    (tmp_path / "copy" / "preprocessor_config.json").write_text("{}")
    assert located(tmp_path, backbone="hf:copy").fingerprint() != files.fingerprint()
    (tmp_path / "copy" / "model.safetensors").unlink()
    with pytest.raises(UserError, match=r"must hold config\.json and model\.safetensors"):
        located(tmp_path, backbone="hf:copy")


def test_an_exported_config_stands_alone_with_the_same_fingerprint(tmp_path, settings):
    files = located(tmp_path, detector=f"detectron2:{ZOO}", weights="model.pth")
    (tmp_path / "exported.yaml").write_text(text := files.detector_config())
    assert not any(word in text for word in ("_BASE_", "://"))
    assert (
        located(tmp_path, detector="detectron2:exported.yaml", weights="model.pth").fingerprint() == files.fingerprint()
    )
    assert "cat" in located(tmp_path, **settings).detector_config()


def test_a_fingerprint_needs_no_network_library_and_no_connection(tmp_path, settings):
    values = {"detector": f"detectron2:{ZOO}", "weights": "model.pth", "backbone": "hf:facebook/dinov2-small"}
    located(tmp_path, **values)
    script = f"""
import sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and sys.exit(event))
from pathlib import Path
from sgg.pipeline.networks.weights import ExtractSettings
from sgg.pipeline.networks.weights import locate
locate(ExtractSettings(**{values!r}), Path({str(tmp_path)!r})).fingerprint()
assert not {{"torch", "transformers", "detectron2"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])


def test_a_detector_without_weights_says_where_to_get_them(tmp_path, settings):
    with pytest.raises(UserError, match=r"set extract\.weights .* https://\S+faster_rcnn_R_50_FPN_1x/\S+\.pkl"):
        located(tmp_path, detector=f"detectron2:{ZOO}")
    with pytest.raises(UserError, match=r"has no weights; set extract\.weights to its weight file$"):
        located(tmp_path, detector=settings["detector"])
    with pytest.raises(UserError, match=r"absent\.pth: no such weight file"):
        located(tmp_path, detector="maskrcnn:absent.pth")


def test_without_detectron2_one_line_says_how_to_install_it(settings, monkeypatch):
    monkeypatch.setattr(config, "find_spec", lambda name: None)
    with pytest.raises(UserError, match="conda install -c conda-forge detectron2"):
        extractor(settings)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("COCO-Detection/retinanet_R_50_FPN_1x.yaml", "Python code, which is never run; sgg runs Faster, Mask and"),
        ("COCO-Detection/fcos_R_50_FPN_1x.py", "Python code"),
        ("COCO-Detection/rpn_R_50_FPN_1x", "META_ARCHITECTURE: ProposalNetwork; sgg runs"),
        ("COCO-Detection/fast_rcnn_R_50_FPN_1x.yaml", "PrecomputedProposals; sgg runs"),
        ("absent.yaml", "neither a file"),
    ],
)
def test_other_architectures_are_refused(settings, name, message):
    with pytest.raises(UserError, match=message):
        extractor(settings, detector=f"detectron2:{name}")


def test_keys_that_do_not_match_are_named(settings):
    weights = torch.load(settings["weights"])["model"]
    weights["backbone.extra"] = weights.pop("backbone.fpn_output2.bias")
    weights["roi_heads.box_head.fc2.bias"] = torch.zeros(5)
    torch.save(weights, settings["weights"])
    faults = (
        r"missing backbone.fpn_output2.bias; unexpected backbone.extra; wrong shape of \S+fc2.bias \(\[5\], not \[64"
    )
    with pytest.raises(UserError, match=faults):
        extractor(settings)
    with pytest.raises(UserError, match="is no maskrcnn-benchmark"):
        extractor({"detector": f"maskrcnn:{settings['weights']}", "backbone": None})


def test_the_zoos_pickles_safetensors_and_trainers_checkpoints_give_the_same_features(tmp_path, settings):
    weights = torch.load(settings["weights"])["model"]
    arrays = {name: value.numpy() for name, value in weights.items()}
    arrays["proposal_generator.anchor_generator.cell_anchors.0"] = np.zeros((3, 4))
    for protocol in (2, 5):
        (tmp_path / f"{protocol}.pkl").write_bytes(pickle.dumps({"model": arrays, "__author__": "zoo"}, protocol))
    save_file(weights, tmp_path / "model.safetensors")
    torch.save({"model": weights, "trainer": {"best": np.float64(0.5)}}, tmp_path / "trainer.pth")
    wanted = request(write_photo(tmp_path / "photo.png"))
    expected = extract(extractor(settings), wanted)[0].annotated
    for name in ("2.pkl", "5.pkl", "model.safetensors", "trainer.pth"):
        assert_same(extract(extractor(settings, weights=str(tmp_path / name)), wanted)[0].annotated, expected)


def test_a_zoo_config_names_its_datasets_classes(tmp_path):
    settings = write_detector(tmp_path, options={"CLASS_NAMES": [], "MODEL.ROI_HEADS.NUM_CLASSES": 80})
    assert extractor(settings).shape.classes[:3] == ("__background__", "person", "bicycle")


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("name", ["code.pkl", "code.pth"])
def test_no_code_is_run_from_a_weight_file(tmp_path, settings, name):
    with (tmp_path / name).open("wb") as file:
        (pickle.dump if name.endswith("pkl") else torch.save)({"model": Touch(tmp_path / "ran")}, file)
    with pytest.raises(UserError, match="code is never run"):
        extractor(settings, weights=str(tmp_path / name))
    assert not (tmp_path / "ran").exists()


def test_a_truncated_weight_file_is_named(settings):
    path = Path(settings["weights"])
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(UserError, match=r"model\.pth cannot be read as a weight file"):
        extractor(settings)
