"""Bringing a learned model under an edited config."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import orjson

from streamnb.errors import ConfigError, StateError, shown
from streamnb.model import layer
from streamnb.model.features.block import Feature
from streamnb.model.fields import Fields
from streamnb.model.model import Contents, Model, numeric_share
from streamnb.model.names import class_key
from streamnb.model.spec import Spec
from streamnb.settings import did_you_mean


def migrate(model: Model, spec: Spec, reset: Collection[str] = ()) -> Model:
    """The model under `spec`. Raises StateError if that would misread or drop statistics that `reset` does not name."""
    if not reset and not differences(model.spec, spec):
        return model
    old, fields = model.contents(), Fields(spec)
    names = {*model.fields.known, *model.spec.features, *spec.features}
    for name in set(reset) - names:
        raise ConfigError(f"--reset-feature: there is no feature {shown(name)}{did_you_mean(name, names)}")
    new = replace(old, spec=spec, features=[], by_channel=old.by_channel.copy())
    conflicts: dict[str, str] = {}
    for feature, stored in old.features:
        source = model.fields.source(feature.name) or feature.name
        if feature.name in reset or source in reset:
            continue
        if conflict := _conflict(feature, model.spec, fields.options(feature.name), spec):
            conflicts[source] = conflict
        else:
            new.features.append((replace(feature, options=fields.options(feature.name)), stored))
    if model.clock and conflicts and not any(map(fields.source, model.fields.known)):
        raise StateError(
            f"the model and the config have no feature in common: the model has {', '.join(map(shown, conflicts))}. "
            "Use the config that goes with it, or start afresh in another state directory"
        )
    if conflicts and model.clock:
        reasons = "; ".join(f"{shown(name)} {conflict}" for name, conflict in conflicts.items())
        flags = " ".join(f"--reset-feature {name!r}" for name in conflicts)
        raise StateError(
            f"the config no longer fits what was learned: {reasons}. "
            f"Undo the edit, or drop those statistics by running once with {flags}"
        )
    if spec.model.half_life != model.spec.model.half_life:
        new.half_lives, new.labels_since = model.age(), 0
    if spec.weighted and not model.spec.weighted:
        _reset_layer(new)
    _declare_classes(new)
    kept = {feature.name for feature, _ in new.features}
    new.add_features([name for name in fields.plain if name not in kept])
    return Model(new)


def differences(old: Spec, new: Spec) -> list[str]:
    """Each setting that differs, as "name: old, now new"."""

    def compare(place: str, before: Any, after: Any) -> list[str]:
        if isinstance(before, dict) and isinstance(after, dict):
            keys = before | after
            return [line for key in keys for line in compare(f"{place}.{key}", before.get(key), after.get(key))]
        return [] if before == after else [f"{place[1:]} was {_brief(before)} and is now {_brief(after)}"]

    return compare("", old.table(), new.table())


def _brief(value: Any) -> str:
    text = orjson.dumps(value["type"] if isinstance(value, dict) and "type" in value else value).decode()
    return "absent" if value is None else text if len(text) <= 60 else text[:57] + "..."


def _conflict(feature: Feature, old: Spec, options: Any, new: Spec) -> str | None:
    if options is None:
        return "was removed"
    before, after = feature.options.meaning(old.weighted), options.meaning(new.weighted)
    if before == after:
        return None
    if old.weighted != new.weighted and feature.options.type == options.type:
        return f"was learned under method = {_brief(old.model.method)}"
    if feature.options.type != options.type:
        return f"changed type from {feature.options.type} to {options.type}"
    return "changed " + ", ".join(key for key in after if before.get(key) != after[key])


def _reset_layer(contents: Contents) -> None:
    share = numeric_share([feature.options for feature, _ in contents.features], True)
    contents.by_channel[:] = 0
    for feature, _ in contents.features:
        first = feature.options.block(True).first_weights(feature.options, share)
        contents.by_channel[layer.TRUST, feature.channel : feature.channel + len(first)] = first


def _declare_classes(contents: Contents) -> None:
    declared = {class_key(name): name for name in contents.spec.declared_classes}
    for name, labels in zip(contents.classes, contents.by_class[layer.LABELS]):
        if declared and labels and class_key(name) not in declared:
            raise StateError(
                f"the model holds {labels:,.0f} labels of {shown(name)}, a class that the config no longer declares. "
                "Declare it again, or start afresh in another state directory"
            )
    contents.classes = [declared.pop(class_key(name), name) for name in contents.classes]
    for name in declared.values():
        contents.add_class(name)
