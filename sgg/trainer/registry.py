"""The built-in components of one kind. Their names can be listed without importing torch, as help texts need."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import TypeVar

Kind = TypeVar("Kind")


class Registry(Mapping[str, type[Kind]]):
    def __init__(self, package: str, classes: dict[str, str]) -> None:
        """`classes` has the `module:Class` in the package for each name."""
        self._package, self._classes = package, classes

    def __getitem__(self, name: str) -> type[Kind]:
        module, _, class_name = self._classes[name].partition(":")
        return getattr(import_module(f"{self._package}.{module}"), class_name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._classes)

    def __len__(self) -> int:
        return len(self._classes)
