"""Users' own classes, named as `module:Class` or given as objects: finding their source, digesting and importing it."""

import ast
import importlib
import importlib.util
import pickle
import sys
import sysconfig
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from modulefinder import ModuleFinder
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, TypeVar, cast

from pydantic import BaseModel

from sgg.errors import UserError
from sgg.files.fingerprints import digest

Base = TypeVar("Base")

_PICKLED = "class.pickle"
_loaded: dict[tuple[str, str], Any] = {}
"""Modules, by their name and the digest of their source."""
_copies: list[TemporaryDirectory[str]] = []


class SourceRecord(BaseModel):
    digest: str
    files: dict[str, str]
    """The digest of each one's bytes."""


@dataclass(frozen=True)
class Source:
    """The code behind one class, as it was when it was read. Later edits do not reach it."""

    name: str
    files: Mapping[str, bytes]
    """By their paths under `root`: the class's module, and those that it imports from the same place."""
    digest: str
    """Of what the code does. Comments, docstrings and layout leave it as it is."""
    root: Path | None = None

    @classmethod
    def find(cls, name: str, folder: Path) -> "Source":
        """From a file in the folder, or else from an installed package. None of it is run."""
        module = name.partition(":")[0]
        if module.endswith(".py") or not all(word.isidentifier() for word in module.split(".")):
            raise UserError(f"{name}: write module:Class, such as my_head:MyHead for the file my_head.py")
        if module == "__main__":
            raise UserError(f"{name} was given as an object; pass the class itself again, from Python")
        package = module.partition(".")[0]
        local = (folder / f"{package}.py").exists() or (folder / package / "__init__.py").exists()
        root = folder if local else _installed_in(package) or folder
        finder = _Finder(root, package if root != folder and _is_library(root) else None)
        try:
            finder.import_hook(module)
        except SyntaxError as error:
            raise UserError(f"{error.filename}, line {error.lineno}: {error.msg}") from None
        except (ImportError, AttributeError):  # the second, for a folder with no __init__.py
            raise UserError(
                f"{name}: there is no {folder / module.replace('.', '/')}.py and no such installed module, "
                "or a folder that it lies in or imports from has no __init__.py"
            ) from None
        paths = sorted(Path(file) for found in finder.modules.values() if (file := getattr(found, "__file__", None)))
        files = {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}
        return cls(name, files, digest(*(part for path in files for part in (path, _syntax(path, files[path])))), root)

    @classmethod
    def of_class(cls, given: type, folder: Path) -> "Source":
        """A class that no file holds as it is now, as in a notebook, is kept by value, with the code that it uses."""
        import cloudpickle

        modules: set[str] = set()
        definition = digest(_definition(given, set(), modules))
        with suppress(UserError):
            in_file = cls.find(f"{given.__module__}:{given.__qualname__}", folder)
            if digest(_definition(in_file.load(object), set(), set())) == definition:
                return in_file
        _loaded["__main__", definition] = SimpleNamespace(**{given.__name__: given})
        with ExitStack() as stack:
            for name in (modules & sys.modules.keys()) - {"__main__", *cloudpickle.list_registry_pickle_by_value()}:
                cloudpickle.register_pickle_by_value(sys.modules[name])
                stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
            return cls(f"__main__:{given.__name__}", {_PICKLED: cloudpickle.dumps(given)}, definition)

    @classmethod
    def kept(cls, name: str, record: "SourceRecord", copies: Path, root: Path) -> "Source":
        """What `keep` wrote. `root` is where its files were, and any that it reads beside them still are."""
        folder, files = copies / name.rpartition(":")[2], {}
        for path, expected in record.files.items():
            inside = not Path(path).anchor and ".." not in Path(path).parts
            if not (inside and (folder / path).is_file() and digest((folder / path).read_bytes()) == expected):
                raise UserError(f"{folder / path} is missing or was edited; restore it, or train again")
            files[path] = (folder / path).read_bytes()
        return cls(name, files, record.digest, root)

    def keep(self, copies: Path) -> "SourceRecord":
        self._write(copies / self.name.rpartition(":")[2])
        return SourceRecord(digest=self.digest, files={path: digest(data) for path, data in self.files.items()})

    @property
    def modules(self) -> dict[str, bytes]:
        """The files by the names under which they are imported."""
        names = (".".join(PurePosixPath(path.partition(".")[0]).parts).removesuffix(".__init__") for path in self.files)
        return dict(sorted(zip(names, self.files.values(), strict=True)))

    def _write(self, folder: Path) -> None:
        for path, data in self.files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(data)

    def load(self, base: type[Base]) -> type[Base]:
        module, _, class_name = self.name.partition(":")
        if (module, self.digest) not in _loaded:
            _loaded[module, self.digest] = self._import(module, class_name)
        found = getattr(_loaded[module, self.digest], class_name, None)
        if not (isinstance(found, type) and issubclass(found, base)):
            raise UserError(f"{self.name}: {module} has no class {class_name} that derives from {base.__name__}")
        return found

    def _import(self, module: str, class_name: str) -> Any:
        """Past `sys.modules` and past bytecode, which misses an edit that keeps a file's size within a second."""
        if _PICKLED in self.files:
            return SimpleNamespace(**{class_name: pickle.loads(self.files[_PICKLED])})
        root = self.root
        if not (root and all((root / p).is_file() and (root / p).read_bytes() == own for p, own in self.files.items())):
            _copies.append(TemporaryDirectory(prefix="sgg-code-"))
            self._write(root := Path(_copies[-1].name))
            # The copy finds its data files beside its `__file__`, as the original did.
            for folder in {Path(path).parent for path in self.files} if self.root else ():
                for entry in (cast(Path, self.root) / folder).glob("*"):
                    with suppress(OSError):
                        (root / folder / entry.name).symlink_to(entry)
        names = list(self.modules)
        hidden = {name: sys.modules.pop(name) for name in names if name in sys.modules}
        settings = sys.dont_write_bytecode, sys.pycache_prefix
        sys.dont_write_bytecode, sys.pycache_prefix = True, str(root / ".no-bytecode")
        sys.path.insert(0, str(root))
        importlib.invalidate_caches()
        try:
            return importlib.import_module(module)
        finally:
            sys.path.remove(str(root))
            sys.dont_write_bytecode, sys.pycache_prefix = settings
            for name in names if root != self.root else ():  # the user's own imports must not find an old copy
                sys.modules.pop(name, None)
            sys.modules.update(hidden)


def name_classes(value: Any, folder: Path, sources: dict[str, Source]) -> Any:
    """Settings with a name in place of each class. The classes' sources are added to `sources`."""
    if isinstance(value, type):
        source = Source.of_class(value, folder)
        sources[source.name] = source
        return source.name
    if isinstance(value, Mapping):
        return {key: name_classes(item, folder, sources) for key, item in value.items()}
    return [name_classes(item, folder, sources) for item in value] if isinstance(value, list | tuple) else value


class _Finder(ModuleFinder):
    """Follows imports within one folder; in a folder of installed packages, within one package."""

    def __init__(self, root: Path, package: str | None) -> None:
        super().__init__([str(root)], excludes=["sgg"])  # the repository's root is a workspace too
        self.package = package

    def find_module(self, name: str, path: Any, parent: Any = None) -> Any:
        if path is None and self.package not in (None, name):
            raise ImportError(name)
        return super().find_module(name, path, parent)


def _is_library(path: Path) -> bool:
    """Whether it is installed with Python, or is sgg's, rather than a file that the user edits."""
    own = Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1]
    return bool({"site-packages", "dist-packages"} & set(path.parts)) or any(map(path.is_relative_to, own))


def _installed_in(package: str) -> Path | None:
    """The folder that holds an importable package."""
    loaded = sys.modules.pop(package, None)  # it may be of another workspace
    try:
        spec = importlib.util.find_spec(package)
    finally:
        sys.modules.update({package: loaded} if loaded else {})
    return Path(spec.origin).parents[bool(spec.submodule_search_locations)] if spec and spec.origin else None


def _syntax(path: str, data: bytes) -> str | bytes:
    if not path.endswith(".py"):
        return data
    tree = ast.parse(data)
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [own for own in body if not (isinstance(own, ast.Expr) and isinstance(own.value, ast.Constant))]
    return ast.unparse(tree)


def _definition(value: Any, seen: set[int], modules: set[str]) -> Any:
    """A class's bytecode and values, and those of all the user's code that it uses, whose modules join `modules`."""
    from dask.tokenize import tokenize

    def each(values: Any) -> list[Any]:
        return [_definition(item, seen, modules) for item in values]

    value = getattr(value, "__func__", None) or getattr(value, "fget", None) or value
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, each(value.co_consts)]
    if isinstance(value, ModuleType):
        return value.__name__
    if not isinstance(value, type | FunctionType):
        return each(value) if isinstance(value, list | tuple) else tokenize(value)
    settings = isinstance(value, type) and issubclass(value, BaseModel)  # a run records their values anyway
    if settings or id(value) in seen or not _is_users(value.__module__):
        return value.__qualname__
    seen.add(id(value))
    modules.add(value.__module__)
    if isinstance(value, type):
        members = {key: own for key, own in vars(value).items() if callable(own) or not key.startswith("__")}
        return [list(members), each([*value.__bases__, *members.values()])]
    names = _names(value.__code__)
    used = [value.__globals__[name] for name in names if name in value.__globals__]
    for module in [own for own in used if isinstance(own, ModuleType) and _is_users(own.__name__)]:
        modules.add(module.__name__)
        used += [vars(module)[name] for name in names if name in vars(module)]
    closure = [cell.cell_contents for cell in value.__closure__ or ()]
    return each([value.__code__, value.__defaults__, value.__kwdefaults__, *closure, *used])


def _is_users(module: str) -> bool:
    if module == "__main__" or module not in sys.modules:
        return True
    file = getattr(sys.modules[module], "__file__", None)
    return file is not None and not _is_library(Path(file))


def _names(code: CodeType) -> list[str]:
    return [*code.co_names, *(name for own in code.co_consts if isinstance(own, CodeType) for name in _names(own))]
