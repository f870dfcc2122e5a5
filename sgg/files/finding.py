"""Finding files under a folder, also where an annotation spells their path in another way."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from urllib.parse import unquote

from sgg.files.images import SUFFIXES


def visible_files(root: Path) -> list[str]:
    """Sorted paths under the root. Links to folders are followed once, and nothing hidden is listed."""
    found: list[str] = []
    seen = set()
    for folder, folders, files in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            folders.clear()
            continue
        seen.add(real)
        visible = (name for name in folders if not name.startswith((".", "__MACOSX")))
        folders[:] = sorted(visible, key=lambda name: (Path(folder, name).is_symlink(), name))
        prefix = "".join(f"{part}/" for part in Path(folder).relative_to(root).parts)
        found += (prefix + name for name in files if not name.startswith("."))
    return sorted(found)


def is_image(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


def name_as_text(name: str | os.PathLike[str]) -> str:
    """A file's name for JSON and for drawings, with the bytes that are not UTF-8 as escapes."""
    return os.fsencode(name).decode(errors="backslashreplace")


def image_files(root: Path) -> list[str]:
    """Those that an annotation could name."""
    return [name for name in visible_files(root) if is_image(name) and name_as_text(name) == name]


def match_files(
    names: Iterable[str], files: Collection[str], taken: Collection[str] = (), loosen: Callable[[str], str] = str
) -> tuple[dict[str, str], dict[str, list[str]]]:
    """The file of each name that can mean only one, and the candidates of those that are ambiguous.

    A name means the files that share most of its end: its base name at least, whatever the case. A file never serves
    two names, nor any if it is `taken`. `loosen` gives the part of a base name that counts where no file has it all.
    """
    found: dict[str, str] = {}
    unclear: dict[str, list[str]] = {}
    waiting, used = dict.fromkeys(names), set(taken)
    annotated = {_parts(name)[:-1] for name in (*waiting, *taken)}
    for spell in dict.fromkeys([str, loosen]):
        if not waiting:
            break
        by_end = defaultdict(list)
        for file in files:
            for end in _ends(file, spell):
                by_end[end].append(file)
        claims = defaultdict(list)
        for name in list(waiting):
            if shared := next((end for end in _ends(name, spell) if end in by_end), None):
                del waiting[name]
                unclear[name] = by_end[shared]
                if len(by_end[shared]) == 1 and not _in_sibling(name, by_end[shared][0], annotated):
                    claims[by_end[shared][0]].append((len(shared), name))
        for file, rivals in claims.items():
            (length, name), *others = sorted(rivals, reverse=True)
            if file not in used and not (others and others[0][0] == length):
                found[name] = unclear.pop(name)[0]
            used.add(file)
    return found, unclear


def _in_sibling(name: str, file: str, annotated: Collection[tuple[str, ...]]) -> bool:
    """Where video1/ and video2/ are both annotated, video1/3.jpg does not stand in for a missing video2/3.jpg."""
    ours, theirs = _parts(name)[:-1], _parts(file)[:-1]
    return bool(ours and theirs) and ours[-1] not in theirs and (*ours[:-1], theirs[-1]) in annotated


def _parts(path: str) -> tuple[str, ...]:
    return tuple(unicodedata.normalize("NFC", unquote(path)).casefold().split("/"))


def _ends(path: str, spell: Callable[[str], str]) -> list[tuple[str, ...]]:
    """From the whole path down to its base name."""
    *folders, base = _parts(path)
    return [(*folders[start:], spell(base)) for start in range(len(folders) + 1)]
