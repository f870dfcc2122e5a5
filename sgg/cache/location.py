"""A folder of the cache, on a disk or in S3."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fsspec
import orjson

from sgg.errors import UserError
from sgg.files.atomic import replacing, to_json
from sgg.files.fingerprints import read_checksummed, with_checksum
from sgg.workspace import Workspace

_S3 = "s3://"
_AMAZON = r"https://s3(\.(?!us-gov)[a-z0-9-]+)?\.amazonaws\.com"
_RETRIES = {"max_retries": 6}


@dataclass(frozen=True)
class Location:
    url: str

    @classmethod
    def of_cache(cls, workspace: Workspace) -> "Location":
        setting = workspace.settings.extract.cache
        if setting.startswith(_S3):
            return cls(setting.rstrip("/"))
        if "://" in setting:
            raise UserError(f"extract.cache is {setting}; write a folder or an s3:// URL")
        return cls(workspace.input(setting).as_posix())

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.url}/{name}")

    def __str__(self) -> str:
        return self.url

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def local(self) -> Path | None:
        return None if self.url.startswith(_S3) else Path(self.url)

    def is_within(self, folder: Path) -> bool:
        """Links are followed."""
        return self.local is not None and self.local.resolve().is_relative_to(folder.resolve())

    @contextmanager
    def _filesystem(self) -> Iterator[fsspec.AbstractFileSystem]:
        """Every failure leaves as an OSError that says where, which neither botocore's nor a failed write's does."""
        failures: tuple[type[Exception], ...] = (OSError,)
        if self.local:
            fs = fsspec.filesystem("file", auto_mkdir=True)
        else:
            from botocore.exceptions import BotoCoreError, ClientError

            failures += (BotoCoreError, ClientError)
            # Other processes write here too, so a remembered listing would go stale.
            fs = fsspec.filesystem("s3", use_listings_cache=False)
        try:
            yield fs
        except failures as error:
            cause = getattr(error, "strerror", None) or " ".join(str(error).split())
            fix = "" if self.local else "; check the bucket, the credentials and AWS_ENDPOINT_URL"
            raise OSError(f"{self}: {cause}{fix}") from error

    @property
    def kvstore(self) -> dict[str, Any]:
        """The same place for tensorstore, which reads no endpoint from the environment or a profile as s3fs does."""
        if self.local:
            return {"driver": "file", "path": f"{self.local.resolve().as_posix()}/"}  # it refuses a path with ..
        bucket, _, path = self.url.removeprefix(_S3).partition("/")
        with self._filesystem() as fs:
            client = fs.connect().meta
        given = {"endpoint": client.endpoint_url, "aws_region": client.region_name}
        if re.fullmatch(_AMAZON, client.endpoint_url):  # there tensorstore asks for the bucket's region
            given = {}
        # The default of 32 retries would wait in silence for a quarter of an hour.
        return {"driver": "s3", "bucket": bucket, "path": f"{path}/", "s3_request_retries": _RETRIES, **given}

    def folders(self) -> list["Location"]:
        with self._filesystem() as fs:
            entries = fs.ls(self.url, detail=True) if fs.exists(self.url) else []
        return [self / name for name in sorted(Path(e["name"]).name for e in entries if e["type"] == "directory")]

    def files(self) -> dict[str, dict[str, Any]]:
        """Every file below, by relative path, with its size and times."""
        with self._filesystem() as fs:
            root = len(fs._strip_protocol(self.url)) + 1
            return {path[root:]: info for path, info in fs.find(self.url, detail=True).items()}

    def read(self) -> bytes | None:
        with self._filesystem() as fs:
            try:
                return fs.cat_file(self.url)
            except FileNotFoundError:
                return None

    def write(self, data: bytes) -> None:
        with self._filesystem() as fs:
            fs.pipe_file(self.url, data)

    def replace(self, data: bytes) -> None:
        """Write so that a reader sees the old file or the new one, as it does after any write to S3."""
        if self.local:
            with replacing(self.local) as temporary:
                temporary.write_bytes(data)
        else:
            self.write(data)

    def remove(self) -> None:
        with self._filesystem() as fs:
            fs.rm(self.url, recursive=True)

    def write_checksummed(self, values: dict[str, Any], indent: bool = False) -> None:
        self.replace((to_json if indent else orjson.dumps)(with_checksum(values)))

    def read_checksummed(self) -> dict[str, Any] | None:
        """None if the file is missing or damaged."""
        return read_checksummed(self.read() or b"")
