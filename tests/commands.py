"""Running `sgg` as a user does, and editing a workspace's `params.yaml`."""

import os
import shlex
import signal
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import pytest
import yaml

from sgg.cli import main
from sgg.settings.overrides import merge, read_yaml
from sgg.workspace import Workspace

ROOT = Path(__file__).parents[1]


class Done(NamedTuple):
    status: int
    out: str
    err: str


def sgg(folder, line: str, status: int = 0) -> Done:
    """In this process, since a new one spends seconds on imports."""
    out, err = StringIO(), StringIO()
    with (
        chdir(folder),
        patch.object(sys, "argv", ["sgg", *shlex.split(line)]),
        patch.object(signal, "signal"),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as exit_,
    ):
        main()
    assert exit_.value.code == status, err.getvalue()
    return Done(status, out.getvalue(), err.getvalue())


def shell(folder, line: str, status: int = 0) -> Done:
    """In a process of its own, with this environment's programs first."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "DVC_NO_ANALYTICS": "1"}
    done = subprocess.run(shlex.split(line), cwd=folder, env=environment, capture_output=True, text=True)
    assert bool(done.returncode) == bool(status), done.stdout + done.stderr
    return Done(done.returncode, done.stdout, done.stderr)


def edit_params(folder, changes) -> Workspace:
    path = folder / "params.yaml"
    path.write_text(yaml.safe_dump(merge(read_yaml(path), changes)))
    return Workspace.open(folder)


def contents(folder) -> dict:
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
