"""A real Dask cluster and a real S3 server, on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.faults.processes import wait_until

HOST = "127.0.0.1"


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def aws_environment(port):
    """With these, no client looks for credentials or a region anywhere else."""
    return {
        "AWS_ENDPOINT_URL": f"http://{HOST}:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://{HOST}:{port}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": HOST,
        "no_proxy": HOST,
    }


@contextmanager
def _running(folder, *command):
    with (folder / "servers.log").open("a") as log:
        process = subprocess.Popen(list(map(str, command)), cwd=folder, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def _wait_for_port(port):
    def listens():
        with socket.socket() as probe:
            return probe.connect_ex((HOST, port)) == 0

    wait_until(listens)


@contextmanager
def dask_cluster(folder, workers=2):
    """Yields the address, the scheduler's process and the workers'."""
    from distributed import Client

    [port] = free_ports(1)
    address, dask = f"tcp://{HOST}:{port}", (sys.executable, "-m", "dask")
    private = "--host", HOST, "--no-dashboard", "--dashboard-address", f"{HOST}:0"
    with ExitStack() as stack:
        scheduler = stack.enter_context(_running(folder, *dask, "scheduler", "--port", port, *private))
        worker = *dask, "worker", address, "--nthreads", 1, "--no-nanny", "--local-directory", folder, *private
        processes = [stack.enter_context(_running(folder, *worker)) for _ in range(workers)]
        _wait_for_port(port)
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(workers, timeout=120)
        yield address, scheduler, processes


@contextmanager
def s3_server(folder):
    """Yields its port."""
    weed = shutil.which("weed") or shutil.which("weed", path=Path(sys.prefix, "seaweedfs", "bin"))
    if not weed:
        pytest.skip("SeaweedFS's `weed` is not installed; .ci/run shows how")
    names = [f"{server}.port{kind}" for server in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports, keys = dict(zip(names, free_ports(len(names)), strict=True)), aws_environment(0)
    credentials = {"accessKey": keys["AWS_ACCESS_KEY_ID"], "secretKey": keys["AWS_SECRET_ACCESS_KEY"]}
    identity = {"name": "tests", "credentials": [credentials], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    options = ports | {
        "dir": folder,
        "ip": HOST,
        "ip.bind": HOST,
        "master.peers": "none",  # no election to wait for
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 16,
        "volume.max": 64,
        "volume.minFreeSpace": "64MiB",
        "s3": "true",
        "s3.config": "s3.json",
        "s3.port.iceberg": 0,
        "s3.localSocket": "s3.sock",
        "filer.localSocket": "filer.sock",
    }
    with _running(folder, weed, "server", *(f"-{name}={value}" for name, value in options.items())):
        _wait_for_port(ports["s3.port"])
        yield ports["s3.port"]
