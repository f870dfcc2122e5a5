"""A store: all features computed with one set of weights and settings."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import orjson
from pydantic import BaseModel

from sgg.cache.features import FeatureShape, Precision
from sgg.cache.location import Location
from sgg.cache.parts import MANIFEST, Part
from sgg.console import progress
from sgg.errors import check_format
from sgg.files.atomic import write_json
from sgg.files.fingerprints import digest
from sgg.settings.sections import ExtractSettings

FORMAT = 1

FEATURE_SETTINGS = {"size", "grid", "dtype", "precision"}
"""The settings that change every feature. With the weights, they name a store."""
SOURCE_SETTINGS = {"detector", "weights", "backbone"}
"""The settings that say where the weights are."""
DETECTION_SETTINGS = {"detections", "min_score", "nms", "eval_pairs", "train_pairs"}
"""The settings that change only detected boxes. They are part of those entries' keys."""


class StoreInfo(BaseModel):
    format: int = FORMAT
    weights: str
    """The fingerprint of the weights."""
    revision: int = 0
    """Of the way in which these networks are fed."""
    settings: dict[str, Any]
    shape: FeatureShape
    precision: Precision
    """What the network computed in."""
    detector_config: str | None = None
    """A detectron2: detector's config, whole, so that a run can predict with only the weight file."""


class Scan(NamedTuple):
    parts: list[Part]
    damaged: list[Location]
    unfinished: list[Location]
    size: int


@dataclass(frozen=True)
class Store:
    location: Location

    SHARED: ClassVar[str] = "shared"
    """The empty file by which a workspace says that it uses a store outside its own folder."""

    @classmethod
    def named_by(
        cls,
        cache: Location,
        weights: str,
        settings: ExtractSettings,
        ready: FeatureShape | None = None,
        revision: int = 0,
    ) -> "Store":
        """`ready` has the classes of ready detections and the channels of ready maps, which no weights decide."""
        facts: list[Any] = [
            weights,
            settings.model_dump(include=FEATURE_SETTINGS),
            *([ready.model_dump()] if ready else []),
        ]
        if settings.detector in settings.own_networks:  # it may take the number of its logits from them
            facts.append(len(settings.classes))
        if revision:
            facts.append({"revision": revision})
        return cls(cache / "stores" / digest(*facts)[:16])

    @classmethod
    def all_in(cls, cache: Location) -> list["Store"]:
        return [cls(own) for own in (cache / "stores").folders() if re.fullmatch("[0-9a-f]{16}", own.name)]

    @property
    def parts(self) -> Location:
        return self.location / "parts"

    def info(self) -> StoreInfo | None:
        values = (self.location / "store.json").read_checksummed()
        if values is None:
            return None
        check_format(values.get("format"), FORMAT, self.location)
        return StoreInfo.model_validate(values)

    def create(self, info: StoreInfo) -> None:
        (self.location / "store.json").write_checksummed(info.model_dump(mode="json"), indent=True)

    def scan(self, memos: Path, trusted: Collection[str] = (), verify: bool = False) -> Scan:
        """Sort the parts by health.

        A part is read in full if its files' sizes or times are not those last found intact, or with `verify`.
        `trusted` names the parts that the caller has just written.
        """
        listings: dict[str, dict[str, Any]] = {}
        for path, info in self.parts.files().items():
            name, _, file = path.partition("/")
            if file:  # a file manager may leave one of its own among the parts
                listings.setdefault(name, {})[path] = info["size"], _modified(info)
        memo = memos / f"{digest(self.location.url)[:16]}.json"
        known = set()
        with suppress(OSError, orjson.JSONDecodeError):
            known = set(orjson.loads(memo.read_bytes()))
        size = sum(size for listing in listings.values() for size, _ in listing.values())
        scan, intact = Scan([], [], [], size), set()
        with progress("Checking", len(listings), "parts", keep=False) as advance:
            for name, listing in sorted(listings.items()):
                part, stamp = Part.open(self.parts / name), digest(listing)
                if part is None and f"{name}/{MANIFEST}" not in listing:
                    scan.unfinished.append(self.parts / name)
                elif part and (name in trusted or (stamp in known and not verify) or part.is_intact()):
                    scan.parts.append(part)
                    intact.add(stamp)
                else:
                    scan.damaged.append(self.parts / name)
                advance(1)
        if intact != known:
            with suppress(OSError):  # a lost memo only costs time
                write_json(memo, sorted(intact))
        return scan


def _modified(info: dict[str, Any]) -> str:
    return str([info.get(key) for key in ("mtime", "created", "LastModified", "ETag")])
