"""The command line: parse, call one function, print. Everything heavy is imported inside its command."""

import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from sgg.console import say, show
from sgg.errors import UserError
from sgg.structures.task import Task

if TYPE_CHECKING:
    from sgg.studies.report import Outcome
    from sgg.workspace import Workspace

app = typer.Typer(
    help="Scene graph generation on cached detector features.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Overrides = Annotated[list[str] | None, Option("-S", "--set", metavar="KEY=VALUE", help="Change a setting.")]
SplitOption = Annotated[Literal["train", "val", "test"], Option(help="The split to score.")]
Protocol = Literal["vg", "vrd", "open-images"]
ProtocolOption = Annotated[Protocol, Option(help="vrd scores annotated pairs only; open-images adds wmAP.")]
Json = Annotated[bool, Option("--json", help="Print only JSON.")]
Ks = Annotated[list[int] | None, Option("-k", "--k", min=1, help="A K to score at; repeat it for several.")]
ZeroShot = Annotated[Path | None, Option(help="A JSON list of zero-shot triples, instead of deriving them.")]
Code = Annotated[list[str] | None, Option(metavar="MODULE:CLASS", help="Let the run import this class of yours.")]


def _workspace(assignments: Sequence[str] | None) -> "Workspace":
    from sgg.settings.overrides import parse_overrides
    from sgg.workspace import Workspace

    return Workspace.open(".", parse_overrides(assignments or []))


def _listing(**registries: str) -> type[TyperCommand]:
    """A command whose help ends with the names in these registries, which are imported only then."""

    class Listing(TyperCommand):
        def format_epilog(self, context: Any, formatter: Any) -> None:
            with formatter.section("Built in"):
                formatter.write_dl([(kind, ", ".join(resolve_name(f"sgg.{at}"))) for kind, at in registries.items()])

    return Listing


@app.command(cls=_listing(presets="scaffold:PRESETS"))
def init(
    folder: Annotated[Path, Argument(metavar="DIR")],
    preset: Annotated[list[str] | None, Option(help="Settings to start from. Later ones win.")] = None,
    overrides: Overrides = None,
) -> None:
    """Make a workspace under git and DVC. With no preset, it runs the demo."""
    from sgg.scaffold.init import init
    from sgg.settings.overrides import parse_overrides

    workspace = init(folder, preset or [], parse_overrides(overrides or []))
    show(f"Made {workspace.folder}. Its settings are in params.yaml; run `dvc repro` there.")


@app.command()
def prepare(overrides: Overrides = None) -> None:
    """Read the annotations into data/."""
    from sgg.datasets.prepare import prepare

    show("\n".join(prepare(_workspace(overrides)).lines()))


@app.command(hidden=True)
def stamp() -> None:
    """Write the digests through which DVC sees your own classes and word vectors."""
    from sgg.scaffold.stamps import write_stamps

    write_stamps(_workspace([]))


@app.command()
def fit_detector(overrides: Overrides = None) -> None:
    """Train or fine-tune a Detectron2 R-CNN on the training split, into detector/."""
    from sgg.evaluation.display import show_metrics
    from sgg.pipeline.fit.fit_detector import fit_detector

    show_metrics(fit_detector(_workspace(overrides)), "The detector, on the val split")
    show("To use it: extract.detector=detectron2:detector/config.yaml and extract.weights=detector/model.pth")


@app.command()
def extract(overrides: Overrides = None) -> None:
    """Run the frozen networks on the photos that the cache lacks."""
    from sgg.pipeline.extract import extract

    show(extract(_workspace(overrides)))


@app.command()
def stats(
    pair: Annotated[tuple[str, str] | None, Option(metavar="SUBJECT OBJECT", help="Print this pair's priors.")] = None,
    overrides: Overrides = None,
) -> None:
    """Compute predicate priors, word embeddings and codewords into priors/."""
    from sgg.evaluation.display import show_table
    from sgg.stats.compute import compute_stats
    from sgg.stats.summary import pair_table, predicate_table

    priors = compute_stats(_workspace(overrides), reuse=pair is not None)
    if pair:
        show_table(pair_table(priors, *pair).head(15), f"{pair[0]} ... {pair[1]}, in the train split", digits=3)
    else:
        show_table(predicate_table(priors).head(5), "The most frequent predicates of the train split", digits=3)
        show("Arrays, tables and long_tail.png are in priors/")


@app.command(
    cls=_listing(
        heads="trainer.heads:HEADS",
        modules="trainer.modules:MODULES",
        debiasing="trainer.debias:DEBIAS",
        losses="trainer.losses:LOSSES",
    )
)
def train(
    name: Annotated[str, Option(help="The folder under runs/.")] = "main",
    force: Annotated[bool, Option("--force", help="Replace a finished run other than main.")] = False,
    overrides: Overrides = None,
) -> None:
    """Fit a relation model on the cache. An interrupted run resumes."""
    from sgg.trainer.train import train

    run = train(_workspace(overrides), name, force)
    show(f"Saved epoch {run.info.best_epoch} to runs/{name} ({run.info.parameters:,} parameters)")


@app.command("eval")
def evaluate(
    name: Annotated[str, Argument(help="The run.")] = "main",
    split: SplitOption = "val",
    protocol: ProtocolOption = "vg",
    k: Ks = None,
    zero_shot: ZeroShot = None,
    predictions: Annotated[Path | None, Option(help="Write the predictions to this file.")] = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add every pair's probabilities to that file.")
    ] = False,
    draw: Annotated[int, Option(min=0, help="Draw this many images' predictions beside their annotations.")] = 0,
    as_json: Json = False,
    code: Code = None,
    overrides: Overrides = None,
) -> None:
    """Score a run. -S train.debias=tde or logit-adjust switches these without retraining."""
    from sgg.evaluation.display import show_results
    from sgg.trainer.evaluate import evaluate

    given = {"eval.ks": k, "eval.zero_shot": zero_shot and str(zero_shot)}
    workspace = _workspace(overrides).override({key: value for key, value in given.items() if value})
    evaluation = evaluate(workspace, name, split, protocol, predictions, code or (), draw, probabilities)
    show_results(evaluation.results, evaluation.caption, as_json, os.path.relpath(evaluation.path))


@app.command()
def score(
    truth: Annotated[Path, Argument(help="A scenes file with the annotations.")],
    predictions: Annotated[Path, Argument(help="A scenes file with scores.")],
    task: Annotated[Task, Option(help="What the model was given.")],
    protocol: ProtocolOption = "vg",
    k: Ks = None,
    zero_shot: ZeroShot = None,
    as_json: Json = False,
) -> None:
    """Score any model's predictions. Needs no workspace."""
    from sgg.evaluation.display import show_results
    from sgg.evaluation.keys import KS
    from sgg.evaluation.score import score

    results = score(truth, predictions, task, k or KS, zero_shot, protocol)
    show_results(results, f"{predictions.name}: {results.split} split, {task}, {protocol} protocol", as_json)


@app.command(cls=_listing(studies="studies.builtin:BUILT_IN_STUDIES"))
def ablate(
    study: Annotated[str, Argument(help="A YAML file, a built-in study, or with --grid a new name.")],
    grid: Annotated[list[str] | None, Option(metavar="KEY=A,B", help="Try each of these values.")] = None,
    seeds: Annotated[int | None, Option(min=1, help="Seeds for each row; 3 unless the study says.")] = None,
    split: Annotated[Literal["val", "test"], Option(help="test scores the finished cells and trains none.")] = "val",
    protocol: Annotated[Protocol | None, Option(help="vg unless the study says.")] = None,
    folds: Annotated[int | None, Option(min=1, help="Cross-validate over the train and val images.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the cells and estimate the time.")] = False,
    overrides: Overrides = None,
) -> None:
    """Train a table of variants over several seeds, and report which differences are real."""
    from sgg.evaluation.display import show_table
    from sgg.studies.ablate import ablate, estimate
    from sgg.studies.study import parse_grid

    workspace, axes = _workspace(overrides), parse_grid(grid or [])
    if dry_run:
        cells = estimate(workspace, study, axes, seeds, protocol, folds)
        show_table(cells, f"The cells of {study}", digits=1)
        show(f"About {cells['minutes'].sum():,.1f} minutes on this machine, to be shared among its workers")
        return
    _show_outcome(ablate(workspace, study, axes, seeds, split, protocol, folds))


@app.command()
def compare(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="Finished runs. The first is the baseline.")],
    name: Annotated[str, Option(help="The folder under reports/.")] = "compare",
    split: SplitOption = "val",
    protocol: ProtocolOption = "vg",
    metric: Annotated[list[str] | None, Option(help="A column; repeat it for several.")] = None,
    code: Code = None,
    overrides: Overrides = None,
) -> None:
    """Report finished runs as a study's rows. Those that differ only in their seed make one row."""
    from sgg.studies.comparison import compare

    _show_outcome(compare(_workspace(overrides), runs, name, split, protocol, metric or (), code or ()))


def _show_outcome(outcome: "Outcome") -> None:
    from sgg.evaluation.display import show_table

    show_table(outcome.display, outcome.caption)
    show(f"{outcome.verdict}\nThe report is {outcome.report}")
    if outcome.failures:
        raise UserError(f"the study is not finished: {outcome.failures[0]}")


@app.command()
def analyze(
    name: Annotated[str, Argument(metavar="[RUN]", help="The run.")] = "main",
    against: Annotated[str | None, Option(metavar="RUN", help="Also show where this run differs.")] = None,
    split: SplitOption = "val",
    k: Annotated[int, Option("-k", "--k", min=1, help="A triple is missed if the top K lack it.")] = 50,
    draw: Annotated[int, Option(min=0, help="How many of the worst images to draw, and of the best.")] = 3,
    code: Code = None,
    overrides: Overrides = None,
) -> None:
    """Find the cause of each missed triple, and write a page about a run's errors."""
    from sgg.analysis.analyze import analyze
    from sgg.evaluation.display import show_table

    analysis = analyze(_workspace(overrides), name, against, split, k, draw, code or ())
    show_table(analysis.tables["causes"], analysis.caption, digits=1)
    show(f"The page is {analysis.page}, and its tables are beside it")


@app.command()
def predict(
    run: Annotated[Path, Argument(metavar="RUN_DIR")],
    photos: Annotated[list[Path], Argument(metavar="PHOTO...", help="Photos, folders, or scenes files with boxes.")],
    out: Annotated[Path, Option(help="The folder for graphs.jsonl and the drawings.")],
    top: Annotated[int, Option(min=1, help="Triples for each photo.")] = 20,
    min_score: Annotated[float, Option(min=0, max=1, help="Leave out triples that score less.")] = 0.0,
    weights: Annotated[Path | None, Option(help="Where the detector's weights are now.")] = None,
    backbone: Annotated[Path | None, Option(help="Where a backbone's folder is now.")] = None,
    images: Annotated[Path | None, Option(help="The photos of a scenes file, if not beside it.")] = None,
    compare: Annotated[bool, Option("--compare", help="Draw a scenes file's relations beside the graph.")] = False,
    draw: Annotated[bool, Option(help="Make the drawings.")] = True,
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    code: Code = None,
    detections: Annotated[int | None, Option(min=1, help="The most detections that a photo keeps.")] = None,
    given: Annotated[bool, Option("--given", help="Use a scenes file's boxes and labels in any task.")] = False,
) -> None:
    """Turn photos into scene graphs and drawings. Needs no workspace."""
    from sgg.prediction.files import predict_photos
    from sgg.prediction.predictor import Predictor
    from sgg.runtime.devices import say_device

    predictor = Predictor(run, weights, backbone, code or (), device, detections)
    say_device(device)
    written, failures = predict_photos(predictor, photos, out, top, min_score, images, compare, draw, given)
    if written:
        show(f"Wrote {written:,} graphs to {out / 'graphs.jsonl'}")
    if failures:
        raise UserError(f"{len(failures):,} of {written + len(failures):,} photos failed; they are named above")


@app.command()
def export(
    run: Annotated[Path, Argument(metavar="RUN_DIR")],
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The file to write.")],
    weights: Annotated[Path | None, Option(help="Where the run's weight file is now.")] = None,
    backbone: Annotated[Path | None, Option(help="Where the backbone's folder is now.")] = None,
    code: Code = None,
) -> None:
    """Write a run's backbone and relation model as one ONNX graph. Needs no workspace."""
    from sgg.prediction.export import export
    from sgg.prediction.predictor import Predictor

    show(f"Wrote {export(Predictor(run, weights, backbone, code or (), device='cpu'), out)}")


@app.command()
def inspect(
    verify: Annotated[bool, Option("--verify", help="Read every byte of every store, prior and run.")] = False,
    overrides: Overrides = None,
) -> None:
    """Show the dataset, the caches and the runs: contents, sizes and health."""
    from sgg.evaluation.display import show_table
    from sgg.inspection import inspect

    found = inspect(_workspace(overrides), verify)
    for caption, table in found.tables.items():
        show_table(table, caption)
    show("\n".join([*found.notes, *found.damage]))
    if found.damage:
        raise UserError(f"{len(found.damage)} damaged; see above")


@app.command()
def clean(
    names: Annotated[
        list[str] | None, Argument(metavar="[NAME]...", help="Only these, even if they may be shared.")
    ] = None,
    delete: Annotated[bool, Option("--delete", help="Remove them.")] = False,
    overrides: Overrides = None,
) -> None:
    """List the stores, cells and checkpoints that no run, report or setting refers to."""
    from rich.filesize import decimal

    from sgg.cleaning import clean
    from sgg.evaluation.display import show_table

    found = clean(_workspace(overrides), names or (), delete)
    if len(found):
        show_table(found.assign(bytes=found["bytes"].map(decimal)).rename(columns={"bytes": "size"}), "Not in use")
    size = decimal(int(found.loc[found["state"].isin(["unused", "deleted"]), "bytes"].sum()))
    show(f"Freed {size}" if delete else f"`--delete` would free {size}")
    if found["state"].str.contains("workspace").any():
        show("To remove a store that another workspace may use, name it: sgg clean NAME --delete")


def main() -> None:
    import signal
    import threading

    from sgg.runtime.process import configure_process

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C waits for nothing
        print("\nInterrupted. Finished work is kept; run the same command again to resume.", file=sys.stderr)
        # Libraries can swallow the exception. Every output is safe to abandon at any moment.
        deadline = threading.Timer(5, os._exit, [130])
        deadline.daemon = True
        deadline.start()
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    configure_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label that the terminal cannot show is no crash
    try:
        app()
    except (UserError, OSError) as error:
        say(f"Error: {error}")
        sys.exit(2)
