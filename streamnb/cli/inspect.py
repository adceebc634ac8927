from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, cast

import click

from streamnb.cli.options import json_option, model_argument, state_option
from streamnb.cli.terminal import print_json, print_table, say
from streamnb.errors import counted

if TYPE_CHECKING:
    from streamnb.model.describe import FeatureDescription
    from streamnb.sections import Table


@click.command("inspect")
@model_argument
@json_option
@state_option
def command(model_path: Path, as_json: bool, state: Path | None) -> None:
    """Show what a model has learned. MODEL is a .npz or a config."""
    from streamnb.cli.model_argument import open_model
    from streamnb.model.describe import describe

    opened = open_model(model_path, state)
    model = describe(opened.model)
    earlier = [datetime.fromtimestamp(moment, UTC).isoformat() for moment in opened.earlier]
    if as_json:
        print_json({**model, "earlier_models": earlier})
        return
    state_of_learning = ", warming up" if model["warming_up"] else ""
    say(f"{counted(model['labels_seen'], 'label')}, method {model['method']}{state_of_learning}")
    say()
    classes = [(name, count, model["priors"][name]) for name, count in model["classes"].items()]
    print_table(["class", "labels", "prior"], classes)
    rows = []
    for name, feature in model["features"].items():
        heading = _heading(name, feature)
        for label, summary in feature["classes"].items():
            rows.append([*heading, label, _statistics(summary)])
            heading = ["", "", ""]
    print_table(["feature", "type", "weight", "class", "statistics"], rows, left=(0, 1, 3, 4))
    if model["joint_channels"]:
        print_table(["channel over several features", "weight"], model["joint_channels"].items())
    if earlier:
        print_table(["earlier models, for `export --before`"], [[moment] for moment in earlier])


def _heading(name: str, feature: "FeatureDescription") -> list[object]:
    kind = feature["type"]
    if feature.get("pruned"):
        kind += f" ({feature['size']:,}; {feature['pruned']:,} pruned)"
    elif "size" in feature:
        kind += f" ({feature['size']:,})"
    return [name, kind, sum(feature["weights"].values()) if "weights" in feature else None]


def _statistics(summary: "Table") -> str:
    """By the summary's shape, which is all that a feature type has to tell."""
    from streamnb.report.words import token_in_words

    if "strongest" in summary:
        tokens = [each["token"] for each in cast(list[dict[str, str]], summary["strongest"])]
        return "strongest: " + " ".join(f"({words})" if (words := token_in_words(each)) else each for each in tokens)
    if "commonest" in summary:
        commonest = cast(dict[str, float], summary["commonest"])
        return ", ".join(f"{value} {count:,.0f}" for value, count in commonest.items())
    parts = []
    for name, value in summary.items():
        if isinstance(value, list):
            return f"{len(value)} positions; see --json"
        if value is not None:
            parts.append(f"{name} {value:,.6g}" if isinstance(value, int | float) else f"{name} {value}")
    return ", ".join(parts)
