from dataclasses import replace

import pytest
import s3fs
import tensorstore

import sgg
from sgg.cache import location
from sgg.cache.location import Location
from sgg.cache.reader import Reader
from sgg.cache.store import Store
from sgg.errors import UserError
from tests.cache.extraction import IMAGES, PART, cached, index_of, photo_workspace
from tests.faults.servers import aws_environment, s3_server


@pytest.fixture(scope="module")
def _port(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as port:
        yield port


@pytest.fixture
def environment(_port, monkeypatch):
    """Sets the server's variables, and returns a function that changes some."""

    def change(**variables):
        for name, value in (aws_environment(_port) | variables).items():
            monkeypatch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()

    monkeypatch.delenv("AWS_SESSION_TOKEN", raising=False)
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    change()
    s3fs.S3FileSystem().makedirs("features", exist_ok=True)
    return change


def test_every_stage_and_mending_work_in_s3(environment, tmp_path):
    local = photo_workspace(tmp_path)
    remote = local.override({"extract.cache": "s3://features/stages"})
    assert [sgg.extract(own).computed for own in (local, remote, remote)] == [IMAGES, IMAGES, 0]
    assert cached(remote) == cached(local)
    assert sgg.compute_stats(local).digest == sgg.compute_stats(remote).digest
    assert sgg.train(local).weights() == sgg.train(remote).weights()

    index = index_of(remote)
    shard = index.store.parts / index.parts[0] / "union" / "c.0.0"
    shard.write(shard.read()[::-1])
    with pytest.raises(UserError, match=f"{index.parts[0]}.*sgg extract"):
        cached(remote)
    assert len(sgg.inspect(remote, verify=True).damage) == 1
    assert sgg.extract(remote).computed == PART and shard.read() is None
    assert cached(remote) == cached(local)


def test_a_refused_reader_does_not_blame_the_part(environment, tmp_path):
    sgg.extract(workspace := photo_workspace(tmp_path).override({"extract.cache": "s3://features/refused"}))
    index = index_of(workspace)
    environment(AWS_SECRET_ACCESS_KEY="wrong")
    with pytest.raises(UserError, match="out of reach"):
        Reader(index).read(index.part_of[:1])
    with pytest.raises(OSError, match=r"^s3://features/refused/.*credentials.*$"):
        sgg.extract(workspace)


def test_a_server_that_has_stopped_is_one_line(environment, small, tmp_path, monkeypatch):
    with s3_server(tmp_path) as port:
        environment(**aws_environment(port), AWS_MAX_ATTEMPTS="1")
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
    with pytest.raises(OSError, match=r"^s3://features/file: Could not connect.*AWS_ENDPOINT_URL$"):
        Location("s3://features/file").read()
    monkeypatch.setattr(location, "_RETRIES", {"max_retries": 1, "initial_delay": "1ms"})
    index = replace(index_of(small), store=Store(Location("s3://features/store")))
    with pytest.raises(UserError, match="out of reach"):
        Reader(index).read(index.part_of[:1])


@pytest.mark.parametrize("source", ["AWS_ENDPOINT_URL_S3", "profile"])
def test_reads_go_to_the_endpoint_that_writes_go_to(environment, _port, tmp_path, monkeypatch, source):
    url = aws_environment(_port)["AWS_ENDPOINT_URL"]
    (tmp_path / "config").write_text(f"[default]\nendpoint_url = {url}\n" if source == "profile" else "")
    environment(AWS_CONFIG_FILE=str(tmp_path / "config"))
    for name in {"AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"} - {source}:
        monkeypatch.delenv(name)
    place = Location("s3://features/endpoint")
    assert place.kvstore["endpoint"] == url
    (place / source).write(b"written")
    assert tensorstore.KvStore.open(place.kvstore).result().read(source).result().value == b"written"
