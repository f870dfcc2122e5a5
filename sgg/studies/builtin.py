"""The papers' tables as studies. Each drops what the workspace cannot support, and names its rows for what they run."""

import csv
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from sgg.datasets.prepared import load_prepared
from sgg.errors import UserError
from sgg.structures.task import Task
from sgg.studies.study import Study, Variant
from sgg.trainer.debias import DEBIAS
from sgg.trainer.heads import HEADS
from sgg.trainer.modules import MODULES
from sgg.workspace import Workspace

_LANDMARK = ("lam", "lcm", "eem")
_LONG_TAIL = ("scene", "transfer", "calibration")
_NAMES = {
    "grcnn": "G-RCNN",
    "motifs": "Motifs",
    "transformer": "Transformer",
    "product": "BL",
    "vtranse": "VTransE",
    "vctree": "VCTree",
    "mem": "Mem",
    "gps-net": "GPS-Net",
    "penet": "PE-Net",
    "cogtree": "CogTree",
    "ietrans": "IETrans",
    "reweight": "reweighting",
    "scene": "SO",
    "transfer": "KT",
    "calibration": "FC",
    "logit-adjust": "logit adjustment",
}
_AS_IN_PAPERS = {
    "train.frequency_bias": True,
    "train.context_loss": False,
    "train.loss": "cross-entropy",
    "train.background": 1.0,
}
_NO_PHOTOS = {
    "extract.detector": None,
    "extract.weights": None,
    "extract.backbone": None,
    "extract.boxes": ["annotated"],
}
_RECALLS = ["R@50", "R@100", "mR@50", "mR@100"]
_HE_RECALLS = ["R@20", "R@50", "R@100", "ngR@50", "ngR@100", "mR@50"]


class _Table:
    """Rows that set the head, modules and debiasing, and leave the sampler, the steps and the selection equal."""

    def __init__(self, workspace: Workspace, name: str) -> None:
        self.workspace, self.name = workspace, name
        self.variants: dict[str, Variant] = {}
        self.dropped: dict[str, None] = {}
        self.notes: dict[str, None] = {}

    def row(
        self,
        head: str,
        modules: Sequence[str] = (),
        debias: Sequence[str] = (),
        against: str | None = None,
        name: str = "{}",
        settings: dict[str, Any] | None = None,
    ) -> str:
        """Add a row, unless dropping modules has made it equal to an earlier one. Returns its name."""
        images = self.workspace.settings.extract.has_features
        kept = [module for module in modules if images or not MODULES[module].needs_photos]
        self.dropped.update(dict.fromkeys(module for module in modules if module not in kept))
        words = [head, *debias, *(["landmark"] if tuple(kept) == _LANDMARK else kept)]
        name = name.format("+".join(_NAMES.get(word, word.upper()) for word in words))
        values: dict[str, Any] = {"train.head": head, "train.modules": kept, "train.debias": list(debias)}
        if "eem" in kept and "train.eem.mu" not in self.workspace.overrides:
            values["train.eem.mu"] = 0.3 if debias else 0.7  # as in the paper
        if self.name.startswith(("landmark", "long-tail")) and HEADS[head].learned:
            values |= {key: value for key, value in _AS_IN_PAPERS.items() if key not in self.workspace.overrides}
        values |= settings or {}
        self.variants.setdefault(name, Variant(name=name, set=values, baseline=against or name))
        return name

    def kern(self, against: str, name: str = "{}", settings: dict[str, Any] | None = None) -> None:
        """Its row, as far as the vocabulary allows."""
        from sgg.trainer.heads.kern import MOST_NODES

        vocabulary, settings = load_prepared(self.workspace).scenes.vocabulary, settings or {}
        if len(vocabulary.predicates) > MOST_NODES:
            self.notes["KERN is left out, since there are too many predicates for it."] = None
            return
        if len(vocabulary.classes) > MOST_NODES:
            self.notes["KERN has no object graph, since there are too many classes for it."] = None
            settings = settings | {"train.kern.object_graph": False}
        self.row("kern", (), (), against, name, settings)

    def study(self, title: str, metrics: list[str], **more: Any) -> Study:
        """Every row in each task that the workspace has the features for, or in the one given with -S."""
        settings = self.workspace.settings
        tasks = [task for task in Task if settings.extract.serves(task)]
        tasks = [settings.train.task] if "train.task" in self.workspace.overrides else more.pop("tasks", tasks)
        more.pop("tasks", None)
        published = self._published() if settings.data.format == "vg150" else {}
        variants = []
        for task in tasks:
            suffix = f" ({task.heading})" if len(tasks) > 1 else ""
            for name, variant in self.variants.items():
                values = {"name": name + suffix, "baseline": f"{variant.baseline}{suffix}"}
                variants.append(
                    Variant(
                        **values,
                        set=variant.set | {"train.task": task.value},
                        published=published.get((name, task), {}),
                    )
                )
        notes = [f"Left out, since this workspace reads no photos: {', '.join(self.dropped)}."] * bool(self.dropped)
        return Study(title=title, variants=variants, metrics=metrics, notes=[*notes, *self.notes], **more)

    def _published(self) -> dict[tuple[str, str], dict[str, float]]:
        """The papers' figures on VG150's test split. A predicate's are keyed as "metric of predicate"."""
        figures: dict[tuple[str, str], dict[str, float]] = {}
        for path in Path(__file__).parent.glob("published*.csv"):
            for line in csv.DictReader(path.read_text().splitlines()):
                if line.pop("study") == self.name:
                    own = figures.setdefault((line.pop("row"), line.pop("task")), {})
                    of = f" of {line.pop('predicate')}" if "predicate" in line else ""
                    own.update({metric + of: float(value) for metric, value in line.items() if value})
        return figures


def _landmark_1(table: _Table) -> Study:
    for head in ("imp", "transformer", "grcnn", "motifs", "bgnn"):
        table.row(head, _LANDMARK, against=table.row(head))
    return table.study("LANDMARK, Table 1: five heads without and with its modules", _RECALLS)


def _landmark_2(table: _Table) -> Study:
    for head in ("motifs", "bgnn"):
        tde, bls = table.row(head, debias=["tde"]), table.row(head, debias=["bls"])
        table.row(head, debias=["bls", "tde"], against=bls)
        table.row(head, _LANDMARK, ["tde"], against=tde)
        table.row(head, _LANDMARK, ["bls"], against=bls)
    return table.study("LANDMARK, Table 2: beside other remedies for the long tail", _RECALLS)


def _landmark_3(table: _Table) -> Study:
    baseline = table.row("bgnn", debias=["bls"])
    for modules in (["eem"], ["lam", "eem"], ["lam", "lcm"], _LANDMARK):
        table.row("bgnn", modules, ["bls"], against=baseline)
    return table.study("LANDMARK, Table 3: its modules, one by one", _RECALLS)


def _landmark_4(table: _Table) -> Study:
    freq = table.row("freq", settings={"train.frequency_bias": True})
    table.row("bgnn", _LANDMARK, ["bls"], against=freq, name="EEM alone", settings={"eval.logits": "offsets"})
    return table.study("LANDMARK, Table 4: EEM's logits against the frequency prior", ["top1_R@100", "top5_R@100"])


def _landmark_mu(table: _Table) -> Study:
    for head in ("motifs", "bgnn"):
        for debias in ([], ["bls"]):
            baseline = table.row(head, debias=debias)
            for mu in (0.1, 0.3, 0.5, 0.7, 0.9):
                table.row(head, _LANDMARK, debias, baseline, f"{{}}, mu {mu}", {"train.eem.mu": mu})
    task = Task.SGDET if table.workspace.settings.extract.serves(Task.SGDET) else Task.PREDCLS
    return table.study("LANDMARK, Fig. 7: the joint prior's share in EEM's target", ["R@100", "mR@100"], tasks=[task])


def _long_tail_1(table: _Table) -> Study:
    for bias, name in ((True, "{}"), (False, "{}, no bias")):
        settings = {"train.frequency_bias": bias}
        motifs = table.row("motifs", name=name, settings=settings)
        table.kern(motifs, name, settings)
        table.row("product", _LONG_TAIL, (), motifs, name, settings)
    for head in ("imp", "grcnn", "mem", "gsm"):
        table.row(head, against=motifs, settings={"train.frequency_bias": False})
    return table.study("He et al., Table 1: against six heads, with and without the frequency bias", _HE_RECALLS)


def _long_tail_2(table: _Table) -> Study:
    baseline = table.row("product")
    for count in (1, 2, 3):
        table.row("product", _LONG_TAIL[:count], against=baseline)
    return table.study("He et al., Table 2: their modules, one by one", _HE_RECALLS)


def _long_tail_3(table: _Table) -> Study:
    table.row("product", _LONG_TAIL, against=table.row("product", ["scene"]))
    return table.study(
        "He et al., Table 3: the rarest predicates, without and with knowledge transfer",
        ["ngmR@50", "ngmR@100", "tail_mR@100"],
        predicate_metrics=["ngR@50", "ngR@100"],
        tasks=[Task.PREDCLS],
    )


def _fidelity(table: _Table) -> Study:
    settings = table.workspace.settings
    if not settings.extract.has_features:
        raise UserError("fidelity compares caches of features; set extract.backbone or extract.detector")
    head = settings.train.head
    baseline = table.row(head, name="2 x 2, int8", settings={"extract.grid": 2, "extract.dtype": "int8"})
    table.row(head, (), (), baseline, "no photos", _NO_PHOTOS)
    for grid, dtype in ((1, "int8"), (7, "int8"), (2, "float16")):
        table.row(head, (), (), baseline, f"{grid} x {grid}, {dtype}", {"extract.grid": grid, "extract.dtype": dtype})
    return table.study("What the cache costs in accuracy", ["R@50", "mR@50"], tasks=[Task.PREDCLS])


def _baselines(table: _Table) -> Study:
    for head in HEADS:
        if head == "kern":
            table.kern("Motifs")
        else:
            table.row(head, against="Motifs")
    table.row("penet", against="Motifs", name="REACT", settings={"train.penet.react": True})
    for method in DEBIAS:
        table.row("motifs", debias=[method], against="Motifs")
    return table.study("Every head, and every debiasing method on Motifs", _RECALLS)


def _demo(table: _Table) -> Study:
    labels = table.row("freq")
    if table.workspace.settings.extract.has_features:
        labels = table.row("mlp", against=labels, name="{}, no photos", settings=_NO_PHOTOS)
    table.row("mlp", _LANDMARK, against=table.row("mlp", against=labels))
    return table.study("What do the pixels add?", ["R@50", "mR@50"], tasks=[Task.PREDCLS], seeds=2)


_STUDIES: dict[str, Callable[[_Table], Study]] = {
    "landmark-1": _landmark_1,
    "landmark-2": _landmark_2,
    "landmark-3": _landmark_3,
    "landmark-4": _landmark_4,
    "landmark-mu": _landmark_mu,
    "long-tail-1": _long_tail_1,
    "long-tail-2": _long_tail_2,
    "long-tail-3": _long_tail_3,
    "baselines": _baselines,
    "fidelity": _fidelity,
    "demo": _demo,
}
BUILT_IN_STUDIES = tuple(_STUDIES)


def built_in_study(name: str, workspace: Workspace) -> Study:
    return _STUDIES[name](_Table(workspace, name))
