"""A new workspace, under git and DVC, with a first commit."""

import io
import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from sgg.config import Settings, Task
from sgg.errors import UserError, suggestion
from sgg.params import flatten, merge, read_yaml, validate
from sgg.scaffold.params_file import render
from sgg.trainer.recipe import idle_sections
from sgg.workspace import PARAMS, Workspace

_HERE = Path(__file__).parent
PRESETS = {path.stem: path for path in sorted((_HERE / "presets").glob("*.yaml"))}

_IGNORED = (
    "/data/",
    "/cache/",
    "/priors/",
    "/runs/",
    "/reports/",
    "/detector/",
    "/dvc_plots/",
    "/.*.lock",
    "/.*.partial/",
)
_PATHS = ("data.source", "data.images", "extract.weights", "extract.detector", "stats.words", "eval.zero_shot")


@dataclass(frozen=True)
class _RunStages:
    name: str = "main"
    suffix: str = ""
    train_options: str = ""
    eval_options: str = ""

    @classmethod
    def for_task(cls, task: Task) -> "_RunStages":
        return cls(task, f"-{task}", f" --name {task} --force -S train.task={task}", f" {task}")


def workspace_files(presets: Sequence[str] = (), overrides: Mapping[str, Any] | None = None) -> dict[str, str]:
    """`params.yaml` and `dvc.yaml`. A preset's `stages` adds the detector's, or those of further tasks."""
    values: dict[str, Any] = {}
    for name in presets:
        if name not in PRESETS:
            raise UserError(f"there is no preset {name!r}; {suggestion(name, PRESETS)}")
        values = merge(values, read_yaml(PRESETS[name]))
    stages = values.pop("stages", {})
    settings = validate(Settings, merge(values, overrides or {}), "-S")
    idle_sections(settings.train, ["train.head"])
    tasks = [task for task in stages.get("tasks", []) if task != settings.train.task]
    tasks = [
        task
        for task in tasks
        if settings.extract.reads_photos and (task != "sgdet" or "detected" in settings.extract.boxes)
    ]
    template = jinja2.Template((_HERE / "dvc.yaml.j2").read_text(), trim_blocks=True, keep_trailing_newline=True)
    runs = [_RunStages(), *map(_RunStages.for_task, tasks)]
    return {PARAMS: render(settings), "dvc.yaml": template.render(fit_detector=stages.get("fit_detector"), runs=runs)}


def init(folder: str | Path, presets: Sequence[str] = (), overrides: Mapping[str, Any] | None = None) -> Workspace:
    """Later presets win, and overrides win over all. With neither, the workspace is the demo's."""
    from dvc.repo import Repo

    folder = Path(folder).resolve()
    files = workspace_files(
        presets, {key: _rebased(key, value, folder) for key, value in flatten(overrides or {}).items()}
    )
    for name in files:
        if (folder / name).exists():
            raise UserError(f"{folder / name} exists already; choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    _git(folder, "init", "--quiet")
    ours = [*files, ".gitignore"]
    os.environ["DVC_NO_ANALYTICS"] = "1"
    if not (folder / ".dvc").exists():
        with redirect_stdout(io.StringIO()), Repo.init(str(folder)) as repository, repository.config.edit() as config:
            config["core"].update(analytics=False, check_update=False)
        ours += [".dvc/config", ".dvc/.gitignore", ".dvcignore"]
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    with (folder / ".gitignore").open("a") as file:
        file.write("\n" * bool(file.tell()) + "\n".join([*_IGNORED, "__pycache__/", ""]))
    _git(folder, "add", "--force", *ours)
    nameless = subprocess.run(["git", "var", "GIT_AUTHOR_IDENT"], cwd=folder, capture_output=True).returncode
    identity = ["-c", "user.name=sgg", "-c", "user.email=sgg@localhost"] if nameless else []
    _git(folder, *identity, "commit", "--quiet", "--message", "Start an sgg workspace", "--", *ours)
    return Workspace.open(folder)


def _rebased(key: str, value: Any, folder: Path) -> Any:
    """Settings hold paths from the workspace, but on this command line people type them from where they are."""
    if key not in _PATHS or not isinstance(value, str | Path):
        return value
    kind, colon, path = str(value).rpartition(":")
    if Path(path).is_absolute() or not Path(path).exists() or (folder / path).exists():
        return str(value)
    return kind + colon + Path(os.path.relpath(Path(path).resolve(), folder)).as_posix()


def _git(folder: Path, *arguments: str) -> None:
    done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"git failed in {folder}: {' '.join(done.stderr.split())}")
