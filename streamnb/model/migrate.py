"""Bringing a learned model under an edited config. Every edit takes this path: one worker's, a cluster's, a restore's.

Each feature's options say which settings its statistics depend on. If those are unchanged the statistics are kept,
and otherwise the edit is refused unless the user names the feature to reset. The other parts follow suit:

| Part | Depends on | After an edit to that |
| --- | --- | --- |
| The mixer's weights | `model.method` | They start afresh |
| A joint model | Its sources, and `model.interactions` | It forgets those that are gone, or is dropped |
| The readings' history | `[history]`, and each reading | What was learned of it is dropped, with no need to ask |
| A label's age | `model.half_life` | Half-lives gone by are fixed, and new ones pass at the new rate |
| Taking a label back | `limits.max_tokens` | The old limit is kept, for the labels learned under it |
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

import numpy as np
import orjson

from streamnb.errors import ConfigError, StateError, shown
from streamnb.model.features.base import FeatureOptions, empty_statistics
from streamnb.model.features.history import HistoryOptions
from streamnb.model.mixers.blended import plain_weights
from streamnb.model.model import Model
from streamnb.model.spec import Spec
from streamnb.model.state import EarlierLimit, ModelState, StoredFeature, StoredJointModel
from streamnb.schema.history_fields import reading_and_aspect
from streamnb.schema.values import class_key
from streamnb.sections import did_you_mean


def needs_migration(model: Model, spec: Spec, reset: Collection[str] = ()) -> bool:
    return bool(reset or differences(model, spec))


def migrate(model: Model, spec: Spec, reset: Collection[str] = ()) -> Model:
    """The model under `spec`. The one given is left as it is.

    Raises StateError if that would misread or drop statistics that `reset` does not name.
    """
    if not needs_migration(model, spec, reset):
        return model
    old = model.spec
    spec = inheriting(model, spec, reset)
    state = replace(model.state(), spec=spec, classes=_classes_as_declared(model, spec))
    state.features = check_edit(model, spec, reset)
    state.joint_models = _joint_models_kept(model, state) if spec.model.method == old.model.method else []
    if spec.history != old.history:
        state.mixer = plain_weights(state.mixer)
    if spec.model.half_life != old.model.half_life:
        state.half_lives = model.age()
        state.labels_since = 0
    if spec.limits.max_tokens != old.limits.max_tokens:
        state.earlier_limits.append(EarlierLimit(model.update_seq, old.limits.max_tokens))
    migrated = Model(state)
    if spec.model.method != old.model.method:
        for each in migrated.feature_models:
            for feature in each.features:
                first_weights = each.first_weights(feature, migrated.shape.numeric_share)
                migrated.mixer.restart_channels(feature.channel, first_weights)
    migrated.add_declared()
    return migrated


def check_edit(model: Model, spec: Spec, reset: Collection[str]) -> list[StoredFeature]:
    """Raise what `migrate` would, without copying the model. Returns the features that are kept."""
    names = {*model.fields.known, *model.spec.features, *spec.features}
    for name in set(reset) - names:
        raise ConfigError(f"--reset-feature: there is no feature {shown(name)}{did_you_mean(name, names)}")
    spec = inheriting(model, spec, reset)
    kept = []
    conflicts: dict[str, str] = {}
    kept_names = set()
    groups = (spec.history and spec.history.per) or []
    for feature, statistics in model.state().features:
        if isinstance(feature.options, HistoryOptions):  # which comes after its reading
            if spec.history == model.spec.history and reading_and_aspect(feature.name)[0] in kept_names:
                kept.append(StoredFeature(feature, statistics))
            continue
        key = model.fields.config_key(feature.name) or feature.name
        if feature.name in reset or key in reset:
            continue
        options = spec.options(feature.name)
        if options is None and feature.name in groups and key in spec.features:  # a pattern had taken it
            continue
        if options is None:
            conflicts[key] = "was removed"
        elif conflict := _conflict(feature.options, model.spec, options, spec):
            conflicts[key] = conflict
        else:
            feature = replace(feature, options=options)
            wanted = empty_statistics(feature, spec.context, 0)
            kept.append(StoredFeature(feature, {name: statistics[name] for name in wanted}))
            kept_names.add(feature.name)
    if conflicts and model.update_seq:
        raise StateError(_refusal(conflicts, any(map(spec.options, model.fields.known))))
    _classes_as_declared(model, spec)
    return kept


def differences(model: Model, spec: Spec) -> list[str]:
    """A sentence for each setting in which `spec` differs from the model's own."""

    def compare(place: str, before: object, after: object) -> list[str]:
        if isinstance(before, dict) and isinstance(after, dict):
            keys = before | after
            return [line for key in keys for line in compare(f"{place}.{key}", before.get(key), after.get(key))]
        return [] if before == after else [f"{place[1:]} was {_brief(before)} and is now {_brief(after)}"]

    found = compare("", model.spec.table(), inheriting(model, spec).table())
    # A table's keys have no order, but of two patterns that fit a field the earlier one wins.
    patterns = [key for key in spec.features if key in model.fields.patterns]
    if patterns != [key for key in model.fields.patterns if key in spec.features]:
        found.append(f"the order of the features' patterns is now {_brief(patterns)}")
    return found


def inheriting(model: Model, spec: Spec, reset: Collection[str] = ()) -> Spec:
    """`spec`, in which the options that it leaves out, and whose defaults have changed, are as the model has them."""
    if spec.model.method != model.spec.model.method:
        return spec
    features = dict(spec.features)
    for key, options in spec.features.items():
        learned = None if key in reset else model.spec.features.get(key)
        if learned is None and key not in reset and key in model.fields.known:  # it had come through a pattern
            learned = model.spec.options(key)
        if learned and type(learned) is type(options):
            left_out = options.inherited - options.model_fields_set
            with suppress(ConfigError):  # the old value does not go with the edit, which will be refused as it is
                features[key] = options.filled({name: getattr(learned, name) for name in left_out}).with_defaults(
                    spec.context
                )
    tables = {name: getattr(spec, name) for name in Spec.model_fields}
    tables["features"] = features
    return Spec.model_construct(**tables)


def _joint_models_kept(model: Model, state: ModelState) -> list[StoredJointModel]:
    channels = {feature.channel for feature, _ in state.features}
    found = []
    for joint, (own, statistics) in zip(model.joint_models, state.joint_models):
        kept = np.array([source.channel in channels for source in joint.sources])
        if joint.applies(state.spec, int(kept.sum())):
            if not kept.all():
                statistics = joint.without(statistics, joint.sources, kept, model.update_seq)
            found.append(StoredJointModel(own, statistics))
    return found


def _brief(value: object) -> str:
    if value is None:
        return "absent"
    text = orjson.dumps(value["type"] if isinstance(value, dict) and "type" in value else value).decode()
    return text if len(text) <= 60 else text[:57] + "..."


def _conflict(options: FeatureOptions, spec: Spec, new_options: FeatureOptions, new_spec: Spec) -> str | None:
    before = options.depends_on(spec.context)
    after = new_options.depends_on(new_spec.context)
    if before == after:
        return None
    if type(options) is not type(new_options):
        return f"changed type from {options.type} to {new_options.type}"
    if spec.model.method != new_spec.model.method:
        return f"was learned under method = {_brief(spec.model.method)}"
    return "changed " + ", ".join(key for key in before | after if before.get(key) != after.get(key))


def _refusal(conflicts: dict[str, str], shares_a_feature: bool) -> str:
    if not shares_a_feature:
        return (
            f"the model and the config have no feature in common: the model has {', '.join(map(shown, conflicts))}. "
            "Use the config that goes with it, or start afresh in another state directory"
        )
    reasons = "; ".join(f"{shown(name)} {conflict}" for name, conflict in conflicts.items())
    flags = " ".join(f"--reset-feature {name!r}" for name in conflicts)
    return (
        f"the config no longer fits what was learned: {reasons}. "
        f"Undo the edit; or, with [feedback], learn the ledger's labels afresh with `streamnb retrain CONFIG`; "
        f"or drop those statistics by running once with {flags}"
    )


def _classes_as_declared(model: Model, spec: Spec) -> list[str]:
    """The model's classes, spelled as the config spells them."""
    declared = {class_key(name): name for name in spec.declared_classes}
    for name, labels in zip(model.classes.names, model.mixer.labels):
        if declared and labels and class_key(name) not in declared:
            raise StateError(
                f"the model holds {labels:,.0f} labels of {shown(name)}, a class that the config no longer declares. "
                "Declare it again, or start afresh in another state directory"
            )
    return [declared.get(class_key(name), name) for name in model.classes.names]
