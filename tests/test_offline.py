"""A node whose firewall drops every request."""

import socket

import pytest
from huggingface_hub import constants, hf_api

from sgg.errors import UserError
from sgg.pipeline.networks.hf import hub
from sgg.pipeline.networks.weights import locate
from sgg.settings.sections import Settings
from sgg.stats.words import word_embeddings
from tests.commands import sgg
from tests.faults.network import cut_off


def test_with_its_models_cached_the_demo_asks_for_no_connection(tmp_path):
    locate(Settings().extract, tmp_path)
    word_embeddings(Settings().stats.words, tmp_path, ["", "cached"])
    with cut_off() as attempts:
        sgg(tmp_path, "init . -S data.demo_images=10 -S train.epochs=1")
        for stage in ("prepare", "stamp", "extract", "stats", "train", "eval"):
            sgg(tmp_path, stage)
    assert attempts == []


def test_a_model_that_is_not_cached_is_one_line_when_the_hub_never_answers(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(hf_api.api, "endpoint", endpoint)
        monkeypatch.setattr(hub, "_PATIENCE", 0.1)
        with pytest.raises(UserError, match=r"timed out.*hf download some/model"):
            hub.find_model("some/model", tmp_path / "absent")
