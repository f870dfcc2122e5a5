"""`sgg predict`: images, folders and scenes files in; `graphs.jsonl` and drawings out."""

from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from PIL import Image

from sgg.console import progress, say
from sgg.drawing.graphs import BELIEVED, draw_comparison, draw_graph
from sgg.errors import UserError
from sgg.files.atomic import exclusive, replacing
from sgg.files.images import SUFFIXES, load_image
from sgg.prediction.objects import Objects
from sgg.prediction.predictor import ImageInput, Predictor
from sgg.structures.records import Record, read_records, write_records

_DRAWING = ".graph.png"
"""An ending of its own, so that a drawing never replaces an image, nor is taken for one."""
_IMAGES_AT_ONCE = 256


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

    `predictor` may be a run's folder. With `given`, a scenes file's objects are used in any task.
    """
    model = predictor if isinstance(predictor, Predictor) else Predictor(predictor)
    graphs = Path(out) / "graphs.jsonl"
    if any(Path(path).resolve() == graphs.resolve() for path in photos):
        raise UserError(f"{graphs} is both an input and the output; choose another --out")
    found = [image for path in photos for image in _find(Path(path), Path(images) if images else None)]
    if compare and any(image.scene is None for image in found):
        raise UserError("--compare draws a prediction against its annotation, so it needs a scenes file")
    if given:
        if any(image.scene is None for image in found):
            raise UserError("--given takes the boxes and labels of a scenes file, so it needs one")
        found = [
            image._replace(objects=image.scene and Objects.of_scene(image.scene, labelled=True)) for image in found
        ]
    failures: list[str] = []
    stems: set[str] = set()

    def save_drawing(image: ImageInput, graph: Record) -> None:
        stem = Path(image.name).stem
        stem = next(name for n in count(1) if (name := f"{stem}-{n}" if n > 1 else stem).casefold() not in stems)
        stems.add(stem.casefold())
        with replacing(graphs.parent / f"{stem}{_DRAWING}") as temporary:
            _drawing(model, image, graph, compare, min_score or BELIEVED).save(temporary, compress_level=1)

    def records() -> Iterator[Record]:
        with progress("Predicting", len(found), "photos") as advance:
            for start in range(0, len(found), _IMAGES_AT_ONCE):
                group, results = found[start : start + _IMAGES_AT_ONCE], {}
                for number, result in model.graphs(group, top, min_score):
                    if isinstance(result, UserError):
                        failures.append(str(result))
                        say(str(result))
                    else:
                        results[number] = result
                        if draw:
                            save_drawing(group[number], result)
                    advance(1)
                yield from (results[number] for number in sorted(results))

    with exclusive(graphs):
        write_records(graphs, records())
    return len(found) - len(failures), failures


def _find(path: Path, images: Path | None) -> list[ImageInput]:
    if path.suffix.lower() == ".jsonl":
        return [
            ImageInput((images or path.parent) / scene["image"], scene["image"], scene)
            for _, scene in read_records(path)
        ]
    if not path.is_dir():
        return [ImageInput(path, path.as_posix())]
    files = sorted(file for file in path.rglob("[!.]*") if file.is_file() and not file.name.endswith(_DRAWING))
    found = [ImageInput(file, file.as_posix()) for file in files if file.suffix.lower() in SUFFIXES]
    if not found:
        raise UserError(f"{path} holds no photo ({', '.join(sorted(SUFFIXES))})")
    if len(found) < len(files):
        say(f"Left out {len(files) - len(found):,} files of {path} that are not named as photos")
    return found


def _drawing(predictor: Predictor, image: ImageInput, graph: Record, compare: bool, least: float) -> Image.Image:
    if not (predictor.run.info.extract.reads_images or image.path.exists()):
        pixels = Image.new("RGB", (graph["width"] or 1, graph["height"] or 1), "whitesmoke")
    else:
        pixels = load_image(image.path, predictor.upright(image))
    if compare and image.scene:
        return draw_comparison(pixels, {"Annotation": image.scene, "Prediction": graph}, image.scene, least)
    return draw_graph(pixels, graph, Path(image.name).name, least)
