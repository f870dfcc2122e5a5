"""What git leaves out of a workspace. `dvc exp apply` would copy every other untracked file into `.git`."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from sgg.files.images import SUFFIXES
from sgg.settings.sections import network_kind
from sgg.workspace import Workspace

OUTPUTS = (
    *("/data/", "/cache/", "/priors/", "/runs/", "/reports/", "/logs/", "/detector/", "/dvc_plots/"),
    *("/.*.lock", "/.*.partial/", "/.*.replaced/", "__pycache__/", "/.venv/"),
)
_IMAGES = [f"*{spelling}" for suffix in sorted(SUFFIXES) for spelling in (suffix, suffix.upper())]
INPUTS = (
    *_IMAGES,
    *("*.pth", "*.pt", "*.pkl", "*.ckpt", "*.bin", "*.safetensors", "*.onnx", "*.h5", "*.npy", "*.npz"),
    *("glove*.txt", "*.vec", "*.zip", "*.tar", "*.gz", "*.tgz"),
)
_LARGE_ANNOTATIONS = 10 * 2**20
"""Bytes. A smaller file is worth keeping under git."""


def ignore_named_inputs(workspace: Workspace) -> None:
    """Add those that the settings name to git's own list for this clone, which changes no tracked file."""
    if not (patterns := list(_named_inputs(workspace))):
        return
    with suppress(OSError, subprocess.CalledProcessError):  # the workspace may have no git, or a read-only one
        command = ["git", "rev-parse", "--git-path", "info/exclude", "--show-prefix"]
        answer = subprocess.run(command, cwd=workspace.home, capture_output=True, check=True).stdout
        name, prefix = os.fsdecode(answer).split("\n")[:2]
        path = workspace.home / name
        lines = path.read_bytes().splitlines() if path.exists() else []
        wanted = dict.fromkeys(os.fsencode(f"/{_escaped(prefix)}{pattern}") for pattern in patterns)
        if new := [line for line in wanted if line not in lines]:
            path.parent.mkdir(exist_ok=True)
            with path.open("ab") as file:
                file.write(b"\n".join([b"", *new, b""]))


def _named_inputs(workspace: Workspace) -> Iterator[str]:
    """Patterns from the workspace's folder."""
    settings = workspace.settings
    data, extract = settings.data, settings.extract
    networks = [own for own in (extract.detector, extract.backbone) if network_kind(own) not in ("class", "detectron2")]
    names = [data.images, extract.weights, extract.cache, settings.detector.weights, settings.train.init]
    names += [own.partition(":")[2] for own in (*networks, settings.stats.words) if own]
    paths = [workspace.input(name) for name in names if name]
    source = workspace.input(data.source or ".")
    if data.source and (source.is_dir() or (source.is_file() and source.stat().st_size > _LARGE_ANNOTATIONS)):
        paths.append(source)
    for path in paths:
        if path.exists() and (inside := _inside(path, workspace.home)) and inside not in (".", "cache"):
            yield inside
    if data.format != "demo":  # the photos may lie among the user's other files, in any folder
        yield from (f"**/{pattern}" for pattern in _IMAGES)


def _inside(path: Path, folder: Path) -> str | None:
    path = Path(os.path.normpath(path))
    return _escaped(path.relative_to(folder).as_posix()) if path.is_relative_to(folder) else None


def _escaped(name: str) -> str:
    return re.sub(r"[\\*?\[ ]", r"\\\g<0>", name)
