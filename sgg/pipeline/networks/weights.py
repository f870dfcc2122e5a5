"""The files behind the extraction settings, and their fingerprint. No network library is imported to find them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from sgg.console import quiet
from sgg.errors import UserError
from sgg.files.fingerprints import digest, file_digest
from sgg.pipeline.networks.hf import hub
from sgg.pipeline.networks.rcnn.config import find_config, for_inference, read_config
from sgg.runtime.user_code import Source
from sgg.settings.overrides import to_yaml
from sgg.settings.sections import ExtractSettings, network_kind
from sgg.workspace import Workspace, resolve

if TYPE_CHECKING:
    from sgg.pipeline.networks.custom import Backbone

Hasher = Callable[[Sequence[Path]], Iterable[str | bytes]]


@dataclass(frozen=True)
class NetworkFiles:
    kind: str
    """What `network_kind` says."""
    name: str
    """The setting as written, for messages."""
    path: Path
    """A Hugging Face model's folder, an R-CNN's weight file, or the ready detections or maps."""
    config: dict[str, Any] | None = None
    """A Detectron2 config, merged with its bases."""
    source: Source | None = None
    """Of a user's class."""
    weights: Path | None = None
    """The file that such a class is given."""

    @property
    def files(self) -> list[Path]:
        """Ready detections and maps are not among them: they are part of each image's key."""
        if self.kind == "hf":
            return hub.model_files(self.path)
        return [self.path] if self.kind in ("detectron2", "maskrcnn") else [self.weights] if self.weights else []

    @property
    def revision(self) -> int:
        """Raise it for the networks whose features a change to sgg moves. They then get another store."""
        return hub.revision(self.path) if self.kind == "hf" else int(self.kind == "maskrcnn")

    def build(self, detector: bool) -> "Backbone":
        """The user's class."""
        from sgg.pipeline.networks.custom import build

        assert self.source
        return build(self.source, self.weights, detector)


@dataclass(frozen=True)
class ModelFiles:
    detector: NetworkFiles | None
    backbone: NetworkFiles | None

    @property
    def revision(self) -> int:
        return sum(network.revision for network in (self.detector, self.backbone) if network)

    def fingerprint(self, hash_files: Hasher = lambda paths: map(file_digest, paths)) -> str:
        """A digest of the content alone, so that moved or renamed files keep it."""
        networks = (self.detector, self.backbone)
        paths = [path for network in networks if network for path in network.files]
        contents = [value.decode() if isinstance(value, bytes) else value for value in hash_files(paths)]
        for network in (network for network in networks if network and network.source):
            from sgg.pipeline.networks.custom import state_digest

            model, class_name = network.build(network is self.detector), network.name.rpartition(":")[2]
            contents += [class_name, cast(Source, network.source).digest, state_digest(model)]
        return digest([network and (network.kind, network.config) for network in networks], contents)

    def detector_config(self) -> str | None:
        """A Detectron2 detector's config as YAML that needs no other file and has the same fingerprint."""
        return to_yaml(self.detector.config) if self.detector and self.detector.config else None


def fingerprint(workspace: Workspace) -> str:
    return locate_in(workspace).fingerprint(partial(workspace.file_digests, "weights"))


def locate_in(workspace: Workspace) -> ModelFiles:
    return locate(workspace.settings.extract, workspace.weights_home, workspace.sources)


def locate(settings: ExtractSettings, home: Path, sources: Mapping[str, Source] | None = None) -> ModelFiles:
    """Relative paths start at `home`. A Hugging Face model is downloaded if the local cache lacks it."""

    def files(setting: str | None) -> NetworkFiles | None:
        if not setting or network_kind(setting) != "class":
            return _network(setting, settings.weights, home) if setting else None
        given = settings.weights if network_kind(settings.detector) != "detectron2" else None
        weights = _weight_file(resolve(given, home), "extract.weights") if given else None
        source = (sources or {}).get(setting) or Source.find(setting, home)
        return NetworkFiles("class", setting, home, source=source, weights=weights)

    return ModelFiles(files(settings.detector), files(settings.backbone))


def _network(setting: str, weights: str | None, home: Path) -> NetworkFiles:
    kind, _, name = setting.partition(":")
    local = resolve(name, home)
    if kind == "hf":
        return NetworkFiles(kind, setting, hub.find_model(name, local))
    if kind in ("coco", "scenes", "maps"):
        return NetworkFiles(kind, setting, local)
    if kind == "maskrcnn":
        return NetworkFiles(kind, setting, _weight_file(local, "extract.detector"))
    config = for_inference(read_config(find_config(name, local)))
    if not weights:
        source = "" if local.is_file() else f"; the model zoo publishes it at {_zoo_address(name)}"
        raise UserError(f"{setting} has no weights; set extract.weights to its weight file{source}")
    return NetworkFiles(kind, setting, _weight_file(resolve(weights, home), "extract.weights"), config)


def _weight_file(path: Path, key: str) -> Path:
    if not path.is_file():
        raise UserError(f"{path}: no such weight file; correct {key}")
    return path


def _zoo_address(name: str) -> str:
    with quiet():
        from detectron2.model_zoo import get_checkpoint_url
    try:
        return str(get_checkpoint_url(name))
    except RuntimeError:
        return "https://github.com/facebookresearch/detectron2/blob/main/MODEL_ZOO.md"
