"""A workspace's data settings, resolved to a reader, source files and the images' folder."""

from dataclasses import dataclass
from pathlib import Path

from sgg.datasets.formats import FORMATS
from sgg.datasets.formats.reader import Format
from sgg.files.fingerprints import digest
from sgg.workspace import Workspace


@dataclass(frozen=True)
class Origin:
    workspace: Workspace
    generated: Path | None = None
    """The demo's scenes file, whose name only its generator knows."""

    @property
    def format(self) -> Format:
        return FORMATS[self.workspace.settings.data.format]

    @property
    def source(self) -> Path:
        settings = self.workspace.settings.data
        if settings.format == "demo":
            return self.workspace.home / "data" / "demo" / f"{settings.demo_images}-{settings.demo_seed}"
        return self.workspace.input(settings.source or ".")

    @property
    def upright(self) -> bool:
        exif = self.workspace.settings.data.exif
        return self.format.upright if exif == "auto" else exif == "apply"

    def image_folder(self, source_is_file: bool) -> Path:
        """The caller says what the source is, because it may have been deleted since it was read."""
        if images := self.workspace.settings.data.images:
            return self.workspace.input(images)
        return self.source.parent if source_is_file else self.source

    def settings(self) -> dict[str, object]:
        """The data settings as they are recorded: paths as digests, since they may be absolute."""
        values = self.workspace.settings.data.model_dump()
        for key, default in ("max_boxes", None), ("check_boxes", True):
            if values[key] is default:  # so that a summary without this key stays the same file
                del values[key]
        return values | {key: values[key] and digest(values[key]) for key in ("source", "images")}

    def files(self) -> list[Path]:
        return [path for path in self.format.files(self.generated or self.source) if path.is_file()]

    def file_digests(self) -> dict[str, str]:
        """The source's files that exist now, by their names within it."""
        source, files = self.source, self.files()
        names = [path.relative_to(source).as_posix() if source in path.parents else path.name for path in files]
        digests = self.workspace.file_digests("annotations", files).astype(str).tolist()
        return dict(zip(names, digests, strict=True))
