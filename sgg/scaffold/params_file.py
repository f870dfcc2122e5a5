"""`params.yaml`, written from the settings classes with each setting's comment."""

import textwrap
from collections.abc import Iterator

from pydantic import BaseModel

from sgg.settings.overrides import to_yaml, validate
from sgg.settings.sections import Settings, TrainSettings
from sgg.trainer.model.spec import BUILT_IN, REGISTRIES


def render(settings: Settings) -> str:
    return "\n".join(_lines(settings, "")).lstrip() + "\n"


def _lines(section: BaseModel, indent: str) -> Iterator[str]:
    plain = section.model_dump()
    for name, field in type(section).model_fields.items():
        value, comment = getattr(section, name), field.description
        if isinstance(section, TrainSettings) and name in REGISTRIES:
            comment = f"{comment} Built in: {', '.join(REGISTRIES[name])}."
        yield from _entry(name, value if isinstance(value, BaseModel) else plain[name], comment, indent)
    if isinstance(section, TrainSettings):
        # Every built-in's section is written out, because `dvc exp run -S` changes only keys that exist.
        for name, component in BUILT_IN.items():
            own = validate(component.Settings, section.sections.get(name, {}), "settings", f"train.{name}.")
            if type(own).model_fields:
                yield from _entry(name, own, None, indent)
        for name, values in section.sections.items():
            if name not in BUILT_IN:
                yield from _entry(name, values, None, indent)


def _entry(name: str, value: object, comment: str | None, indent: str) -> Iterator[str]:
    if isinstance(value, BaseModel) or not indent:
        yield ""
    text = type(value).__doc__ if isinstance(value, BaseModel) else comment
    yield from textwrap.wrap(text or "", 118, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}# ")
    if isinstance(value, BaseModel):
        yield f"{indent}{name}:"
        yield from _lines(value, indent + "  ")
    else:
        # On one line, and without the mark that ends a document of one scalar.
        yield f"{indent}{name}: {to_yaml(value, flow=True).splitlines()[0]}"
