"""`sgg predict`: images, folders and scenes files in; `graphs.jsonl` and drawings out."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image

from sgg.console import progress, say
from sgg.datasets.scenes_file import to_scenes
from sgg.datasets.summary import Changes
from sgg.drawing.graphs import BELIEVED, draw_comparison, draw_graph
from sgg.drawing.style import is_drawing
from sgg.errors import UserError
from sgg.files.atomic import exclusive, partial_folder, replacing
from sgg.files.edits import keeping_edits
from sgg.files.finding import image_files, is_image, match_files, name_as_text, visible_files
from sgg.files.images import SUFFIXES, image_size, load_image
from sgg.files.ownership import UNFINISHED, claim
from sgg.prediction.objects import Objects
from sgg.prediction.predictor import ImageInput, Predictor
from sgg.structures.box_check import check_scenes, collapse
from sgg.structures.records import Record, holds_own_predictions, read_records, write_records

_DRAWING = ".graph.png"
"""An ending of its own, so that a drawing never replaces an image, nor is taken for one."""
_STEM_BYTES = 200
_IMAGES_AT_ONCE = 256
_FIX = "move it, or choose another --out"


def predict_photos(
    predictor: Predictor | str | Path,
    photos: Sequence[str | Path],
    out: str | Path,
    top: int = 20,
    min_score: float = 0.0,
    images: str | Path | None = None,
    compare: bool = False,
    draw: bool = True,
    given: bool = False,
) -> tuple[int, list[str]]:
    """How many graphs were written, and why the other images have none.

    `predictor` may be a run's folder. With `given`, a scenes file's objects are used in any task. Earlier outputs are
    replaced only at the end, and by a call with failures only if it loses none of their graphs.
    """
    model = predictor if isinstance(predictor, Predictor) else Predictor(predictor)
    graphs = Path(out) / "graphs.jsonl"
    if any(Path(path).resolve() == graphs.resolve() for path in photos):
        raise UserError(f"{graphs} is both an input and the output; choose another --out")
    claim(graphs, holds_own_predictions, _FIX)
    found: list[ImageInput] = []
    for path in map(Path, photos):
        if path.suffix.lower() == ".jsonl":
            found += _scenes(path, Path(images or path.parent), model, uses_boxes=given or model.needs_boxes)
        else:
            found += _photos(path)
    if compare and any(image.scene is None for image in found):
        raise UserError("--compare draws a prediction against its annotation, so it needs a scenes file")
    if given:
        if any(image.scene is None for image in found):
            raise UserError("--given takes the boxes and labels of a scenes file, so it needs one")
        found = [
            image._replace(objects=image.scene and Objects.of_scene(image.scene, labelled=True)) for image in found
        ]
    drawings = _drawing_names(found) if draw else []
    for name in drawings:
        claim(graphs.with_name(name), is_drawing, _FIX)
    draft, failures = partial_folder(graphs), []

    def records() -> Iterator[Record]:
        with progress("Predicting", len(found), "photos") as advance:
            for start in range(0, len(found), _IMAGES_AT_ONCE):
                group, results = found[start : start + _IMAGES_AT_ONCE], {}
                for number, result in model.graphs(group, top, min_score):
                    try:
                        if isinstance(result, UserError):
                            raise result
                        if draw:
                            drawing = _drawing(model, group[number], result, compare, min_score or BELIEVED)
                            with replacing(draft / drawings[start + number]) as temporary:
                                drawing.save(temporary, "PNG", compress_level=1)
                        results[number] = result
                    except UserError as error:
                        failures.append(str(error))
                        say(str(error))
                    advance(1)
                yield from (results[number] for number in sorted(results))

    with exclusive(graphs):
        shutil.rmtree(draft, ignore_errors=True)
        try:
            write_records(draft / graphs.name, records())
            if len(failures) < len(found):
                _publish(draft, graphs, whole=not failures)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return len(found) - len(failures), failures


def _publish(draft: Path, graphs: Path, whole: bool) -> None:
    """A failed call goes aside, if the earlier output has a graph that it lacks."""
    folder = graphs.parent
    if not whole and graphs.exists() and _images_in(graphs) - _images_in(draft / graphs.name):
        folder /= UNFINISHED
        say(f"Some photos have no graph, so {graphs} stays as it was, and the new graphs are in {folder}")
        for path in draft.iterdir():
            claim(folder / path.name, holds_own_predictions if path.name == graphs.name else is_drawing, _FIX)
        folder.mkdir(exist_ok=True)
    with keeping_edits(folder, lambda: [graphs.name]):
        for path in sorted(draft.iterdir()):
            path.replace(folder / path.name)


def _images_in(graphs: Path) -> set[str]:
    return {record["image"] for _, record in read_records(graphs)}


def _photos(path: Path) -> list[ImageInput]:
    if not path.is_dir():
        return [ImageInput(path, name_as_text(path.as_posix()))]
    files = sorted(path / name for name in visible_files(path) if not name.endswith(_DRAWING))
    found = [ImageInput(file, name_as_text(file.as_posix())) for file in files if is_image(file.name)]
    if not found:
        raise UserError(f"{path} holds no photo ({', '.join(sorted(SUFFIXES))})")
    if others := [file.as_posix() for file in files if not is_image(file.name)]:
        named = ", ".join(others[:5]) + (f" and {len(others) - 5:,} more" if others[5:] else "")
        say(f"Left out {len(others):,} files that are not named as photos: {named}")
    return found


def _scenes(path: Path, folder: Path, predictor: Predictor, uses_boxes: bool) -> list[ImageInput]:
    """Its images, found and checked as `sgg prepare` would."""
    records = list(read_records(path))
    if not records:
        raise UserError(f"{path} holds no scenes")
    scenes, names = to_scenes(records, Changes()), [record["image"] for _, record in records]
    lost = [name for name in names if not (folder / name).exists()]
    moved = match_files(lost, image_files(folder), set(names) - set(lost))[0] if lost else {}
    found = [
        ImageInput(folder / moved.get(name, name), name, record, vetted=True)
        for name, (_, record) in zip(names, records, strict=True)
    ]
    if moved:
        say(f"{len(moved):,} photos were found by their name alone, such as {' as '.join(min(moved.items()))}")
    if (lost := [name for name in lost if name not in moved]) and predictor.run.info.extract.reads_images:
        say(f"{len(lost):,} photos, such as {lost[0]}, have no certain file under {folder}; check --images")
    for row in np.flatnonzero(~scenes.sizes.all(axis=1)):
        with suppress(UserError):  # it is named when its turn comes
            scenes.sizes[row] = image_size(found[row].path, predictor.upright(found[row]))
    check_scenes(scenes, path)
    sizes = scenes.sizes[scenes.box_images]
    if uses_boxes and (thin := np.count_nonzero(collapse(scenes.boxes, sizes) & sizes.all(axis=1))):
        say(f"{path}: {thin:,} boxes are reversed or under a pixel wide, and are made one pixel wide")
    if len(scenes.boxes) and not uses_boxes:
        say(f"This run detects its own objects; --given makes it take those of {path}")
    return found


def _drawing_names(images: list[ImageInput]) -> list[str]:
    """Short enough for any file system, and distinct also on one that ignores case."""
    names, taken = [], set()
    numbers: dict[str, Iterator[int]] = {}
    for image in images:
        stem = name = Path(image.name).stem.replace("\\", "").encode()[:_STEM_BYTES].decode(errors="ignore")
        while name.casefold() in taken:
            name = f"{stem}-{next(numbers.setdefault(stem, count(2)))}"
        taken.add(name.casefold())
        names.append(name + _DRAWING)
    return names


def _drawing(predictor: Predictor, image: ImageInput, graph: Record, compare: bool, least: float) -> Image.Image:
    if not (predictor.run.info.extract.reads_images or image.path.exists()):
        pixels = Image.new("RGB", (graph["width"] or 1, graph["height"] or 1), "whitesmoke")
    else:
        pixels = load_image(image.path, predictor.upright(image))
    if compare and image.scene:
        return draw_comparison(pixels, {"Annotation": image.scene, "Prediction": graph}, image.scene, least)
    return draw_graph(pixels, graph, Path(image.name).name, least)
