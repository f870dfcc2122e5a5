"""What a model is made of: its head, modules, debiasing methods and loss, each with its own checked settings."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar, cast

from sgg.errors import UserError, suggestion
from sgg.runtime.user_code import Source
from sgg.settings.overrides import validate
from sgg.settings.sections import ExtractSettings, Section, TrainSettings
from sgg.structures.task import Task
from sgg.trainer.debias import DEBIAS
from sgg.trainer.heads import HEADS
from sgg.trainer.interface.components import Component, Debias, Head, Loss, Module
from sgg.trainer.losses import LOSSES
from sgg.trainer.modules import MODULES

Kind = TypeVar("Kind", bound=Component)

_RATE, _FINE_TUNING_RATE = 0.004, 0.0002
"""At the first, a model forgets most of what it started with."""

REGISTRIES: dict[str, Mapping[str, Any]] = {"head": HEADS, "modules": MODULES, "debias": DEBIAS, "loss": LOSSES}
"""By the key of `train` that chooses from each."""
BUILT_IN: Mapping[str, type[Component]] = ChainMap(*cast(Any, reversed(REGISTRIES.values())))


def section_name(name: str) -> str:
    """The key under `train` of a component's settings: its name, or for `module:Class`, the class's."""
    return name.rpartition(":")[2]


@dataclass(frozen=True)
class ComponentSpec(Generic[Kind]):
    name: str
    type: type[Kind]
    settings: Section
    source: Source | None
    """Of a user's class."""

    @property
    def key(self) -> str:
        return section_name(self.name)

    def overrides(self, hook: str) -> bool:
        owner = next((own for own in self.type.__mro__ if hook in vars(own)), Component)
        return owner not in (Component, Head, Module, Debias, Loss)


@dataclass(frozen=True)
class Spec:
    train: TrainSettings
    """In one spelling: components in the order in which they act, with their completed sections and no others."""
    head: ComponentSpec[Head]
    modules: list[ComponentSpec[Module]]
    debias: list[ComponentSpec[Debias]]
    loss: ComponentSpec[Loss]

    @classmethod
    def of(cls, train: TrainSettings, find_source: Callable[[str], Source]) -> "Spec":
        def choose(setting: str, names: list[str], base: type[Kind]) -> list[ComponentSpec[Kind]]:
            """Built-ins act in their registry's order, then the user's in theirs."""
            registry, found = REGISTRIES[setting], []
            for name in dict.fromkeys([*(name for name in registry if name in names), *names]):
                if name not in registry and ":" not in name:
                    raise UserError(f"train.{setting}: there is no {name!r}; {suggestion(name, registry)}")
                source, key = None if name in registry else find_source(name), section_name(name)
                kind = source.load(base) if source else registry[name]
                settings = validate(kind.Settings, train.sections.get(key, {}), "settings", f"train.{key}.")
                found.append(ComponentSpec(name, kind, kind.complete(settings, train), source))
            return found

        [head], debias = choose("head", [train.head], Head), choose("debias", train.debias, Debias)
        # A weight is the drawn predicate's, so it must scale that one's loss. Over the draws, the two losses are equal.
        weighs = train.loss == "multi-label" and any(own.overrides("pair_weights") for own in debias)
        [loss] = choose("loss", ["cross-entropy" if weighs else train.loss], Loss)
        spec = cls(train, head, choose("modules", train.modules, Module), debias, loss)
        spec._check_combination()
        return spec._in_one_spelling()

    def _in_one_spelling(self) -> "Spec":
        values = self.train.model_dump(exclude=set(self.train.sections))
        values |= {own.key: section for own in self.components if (section := own.settings.model_dump())}
        values |= {"modules": [own.name for own in self.modules], "debias": [own.name for own in self.debias]}
        values["loss"] = self.loss.name
        values["frequency_bias"] |= not self.head.type.learned  # it has nothing else to predict from
        wanted = self.train.context_loss and not self.with_hook("predicate_loss")  # a plain loss would undo that one
        wanted = wanted or any(own.type.needs_context_loss for own in self.debias)
        values["context_loss"] = wanted and values["frequency_bias"] and self.head.type.learned
        if values["learning_rate"] is None:
            values["learning_rate"] = _FINE_TUNING_RATE if self.train.init else _RATE
        if values["background"] is None:
            values["background"] = max([self.head.type.background, *(own.type.background for own in self.modules)])
        return replace(self, train=TrainSettings.model_validate(values))

    @property
    def components(self) -> list[ComponentSpec[Any]]:
        return [self.head, *self.modules, *self.debias, self.loss]

    @property
    def sources(self) -> dict[str, Source]:
        return {own.name: own.source for own in self.components if own.source}

    @property
    def files(self) -> list[str]:
        """The data files that the components read."""
        return sorted({str(path) for own in self.components for path in own.type.data_files(own.settings)})

    @property
    def loss_weights(self) -> dict[str, float]:
        defaults = {name: weight for own in self.components for name, weight in own.type.loss_weights.items()}
        return defaults | self.train.loss_weights

    @property
    def has_linear_classifier(self) -> bool:
        return not (self.head.type.classifies or self.head.overrides("classify_pairs"))

    def of_teacher(self, find_source: Callable[[str], Source]) -> "Spec | None":
        """The plain PredCls model that a debiasing method learns from, if one does."""
        if not any(own.type.needs_teacher for own in self.debias):
            return None
        train = self.for_training().train
        absent = {"first_pass", "object", *(name for own in self.debias for name in own.type.loss_weights)}
        plain: dict[str, Any] = {
            "debias": [],
            "task": Task.PREDCLS,
            "loss_weights": {name: weight for name, weight in train.loss_weights.items() if name not in absent},
            "select": None if (train.select or "").rpartition("/")[2] == train.task.object_metric else train.select,
        }
        return Spec.of(train.model_copy(update=plain), find_source)

    def with_hook(self, hook: str) -> list[ComponentSpec[Any]]:
        return [own for own in self.components if own.overrides(hook)]

    def for_training(self) -> "Spec":
        """Without what acts only at test time: runs that differ in no more have the same weights."""
        return replace(self, debias=[own for own in self.debias if not own.type.test_time])._in_one_spelling()

    def _check_combination(self) -> None:
        head, keys = self.head, [own.key for own in self.components]
        if len(set(keys)) < len(keys) or set(keys) & set(TrainSettings.model_fields):
            raise UserError(f"each of {', '.join(own.name for own in self.components)} needs a class name of its own")
        useless = self.train.modules + [own.name for own in self.debias if own.type.needs_learning]
        if useless and not head.type.learned:
            raise UserError(f"the head {head.name} learns nothing, so {useless[0]} would have no effect")
        if head.type.classifies and (refining := self.with_hook("refine_pairs")):
            raise UserError(f"{refining[0].name} refines pair vectors, but the head {head.name} returns its own logits")
        if not self.has_linear_classifier and (
            needy := [own for own in self.debias if own.type.needs_linear_classifier]
        ):
            raise UserError(f"{needy[0].name} works on the linear classifier, but the head {head.name} has its own")
        for hook, what in (("resample", "resample"), ("relabel_pairs", "relabel"), ("predicate_loss", "set the loss")):
            if len(rivals := [own.name for own in self.with_hook(hook)]) > 1:
                raise UserError(f"{rivals[0]} and {rivals[1]} both {what}; choose one")
        usual = ("cross-entropy", TrainSettings().loss)
        if self.loss.name not in usual and (replacing := self.with_hook("predicate_loss")):
            raise UserError(f"{replacing[0].name} has a loss of its own, so train.loss={self.loss.name} has no effect")

    def check_features(self, extract: ExtractSettings) -> None:
        """Refuse what the extraction settings cannot serve."""
        task = self.train.task
        needy = [own.name for own in self.components if own.type.needs_photos and not extract.has_features]
        needy += [] if task.gives_labels or extract.has_cache else [task]
        if needy:
            raise UserError(f"{needy[0]} needs photos; set extract.backbone or extract.detector")
        if task.box_kind not in extract.boxes:
            raise UserError(f"{task} needs detections; set extract.detector and extract.boxes=[annotated,detected]")


def refuse_idle(train: TrainSettings, keys: Iterable[str]) -> None:
    """Refuse any of these dotted keys that can have no effect on the model of `train`."""
    used = {*TrainSettings.model_fields, *map(section_name, train.components)}
    for key in keys:
        group, section, *_ = f"{key}.".split(".")
        if key == "train.frequency_bias" and not (train.frequency_bias or HEADS.get(train.head, Head).learned):
            raise UserError(f"the head {train.head} predicts nothing without train.frequency_bias")
        if key == "train.context_loss" and train.context_loss and not train.frequency_bias:
            raise UserError("train.context_loss has no effect without train.frequency_bias")
        if key == "train.loss" and not HEADS.get(train.head, Head).learned:
            raise UserError(f"the head {train.head} learns no predicates, so train.loss would have no effect")
        if group == "train" and section in BUILT_IN and section not in used:
            raise UserError(
                f"train.{section} has no effect, since {section} is not chosen; choose it or undo the change"
            )
        if group == "train" and section and section not in used:
            raise UserError(f"there is no setting train.{section}; {suggestion(section, [*BUILT_IN, *used])}")


def idle_sections(train: TrainSettings) -> list[str]:
    """The built-in components whose settings were changed, though they are not chosen."""
    idle = []
    for key, values in train.sections.items():
        if key in BUILT_IN and key not in train.components:
            settings = BUILT_IN[key].Settings
            idle += [key] if validate(settings, values, "settings", f"train.{key}.") != settings() else []
        elif not key[:1].isupper():  # a capital marks a class of the user's, which another run may choose
            refuse_idle(train, [f"train.{key}"])
    return idle
