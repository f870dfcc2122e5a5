"""A new workspace, under git and DVC, with a first commit."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jinja2

from sgg.errors import UserError, suggestion
from sgg.runtime.user_code import Source
from sgg.scaffold import PRESETS
from sgg.scaffold.ignored import INPUTS, OUTPUTS, ignore_named_inputs
from sgg.scaffold.params_file import render
from sgg.settings.overrides import flatten, merge, read_yaml, validate
from sgg.settings.sections import Settings, TrainSettings
from sgg.structures.task import Task
from sgg.trainer.model.spec import Spec, idle_sections, refuse_idle
from sgg.workspace import PARAMS, Workspace

_HERE = Path(__file__).parent

_DVC_FILES = {
    ".dvc/config": "[core]\n    analytics = false\n    check_update = false\n",
    ".dvc/.gitignore": "/config.local\n/tmp\n/cache\n",
    ".dvcignore": "/.venv/\n",
    ".dvc/plots/losses.json": (_HERE / "losses.json").read_text(),
}
_PATHS = (
    *("data.source", "data.images", "extract.weights", "extract.detector", "extract.backbone"),
    *("detector.config", "detector.weights", "stats.words", "eval.zero_shot", "train.init"),
)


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
    """Each file's text. A preset's `stages` adds the detector's stage to `dvc.yaml`, or those of further tasks."""
    values: dict[str, Any] = {}
    for name in presets:
        if name not in PRESETS:
            raise UserError(f"there is no preset {name!r}; {suggestion(name, PRESETS)}")
        values = merge(values, read_yaml(PRESETS[name]))
    stages = values.pop("stages", {})
    settings = validate(Settings, merge(values, overrides or {}), "-S")
    refuse_idle(settings.train, flatten(overrides or {}))
    idle_sections(settings.train)
    _check_built_ins(settings.train)
    tasks = [
        task
        for task in map(Task, stages.get("tasks", []))
        if task != settings.train.task and settings.extract.serves(task)
    ]
    template = jinja2.Template((_HERE / "dvc.yaml.j2").read_text(), trim_blocks=True, keep_trailing_newline=True)
    runs = [_RunStages(), *map(_RunStages.for_task, tasks)]
    pipeline = template.render(fit_detector=stages.get("fit_detector"), runs=runs)
    return {PARAMS: render(settings), "dvc.yaml": pipeline, **_DVC_FILES}


def _check_built_ins(train: TrainSettings) -> None:
    """The user's own classes cannot be checked, since their files are yet to be written."""
    names: dict[str, Any] = {key: [n for n in getattr(train, key) if ":" not in n] for key in ("modules", "debias")}
    names |= {key: getattr(TrainSettings(), key) for key in ("head", "loss") if ":" in getattr(train, key)}
    Spec.of(train.model_copy(update=names), partial(Source.find, folder=Path()))


def init(folder: str | Path, presets: Sequence[str] = (), overrides: Mapping[str, Any] | None = None) -> Workspace:
    """Later presets win, and overrides win over all. With neither, the workspace is the demo's."""
    folder = Path(folder).resolve()
    files = workspace_files(
        presets, {key: _rebased(key, value, folder) for key, value in flatten(overrides or {}).items()}
    )
    for name in (PARAMS, "dvc.yaml"):
        if (folder / name).exists():
            raise UserError(f"{folder / name} exists already; choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    _git(folder, "init", "--quiet")
    files = {name: text for name, text in files.items() if not (folder / name).exists()}  # DVC may be set up already
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    with (folder / ".gitignore").open("a") as file:
        file.write("\n" * bool(file.tell()) + "\n".join([*OUTPUTS, *INPUTS, ""]))
    ours = [*files, ".gitignore"]
    _git(folder, "add", "--force", *ours)
    nameless = subprocess.run(["git", "var", "GIT_AUTHOR_IDENT"], cwd=folder, capture_output=True).returncode
    identity = ["-c", "user.name=sgg", "-c", "user.email=sgg@localhost"] if nameless else []
    _git(folder, *identity, "commit", "--quiet", "--message", "Start an sgg workspace", "--", *ours)
    ignore_named_inputs(workspace := Workspace.open(folder))
    return workspace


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
