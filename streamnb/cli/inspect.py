from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from streamnb.cli.options import json_option, model_argument, state_option


@click.command("inspect")
@model_argument
@json_option
@state_option
def command(model_path: Path, as_json: bool, state: Path | None) -> None:
    """Show what a model has learned. MODEL is a .npz or a config."""
    from streamnb.cli.model_argument import open_model
    from streamnb.cli.terminal import print_json, print_table, say
    from streamnb.model.describe import describe

    opened = open_model(model_path, state)
    model = describe(opened.model)
    model["earlier_models"] = [datetime.fromtimestamp(moment, UTC).isoformat() for moment in opened.earlier]
    if as_json:
        print_json(model)
        return
    say(f"{model['labels_seen']:,} labels, method {model['method']}" + ", warming up" * model["warming_up"])
    say()
    print_table(
        ["class", "labels", "prior"], [(name, count, model["priors"][name]) for name, count in model["classes"].items()]
    )
    rows = [
        (*(_heading(name, feature) if not number else ("", "", "")), label, _statistics(feature["type"], each))
        for name, feature in model["features"].items()
        for number, (label, each) in enumerate(feature["classes"].items())
    ]
    print_table(["feature", "type", "weight", "class", "statistics"], rows, left=(0, 1, 3, 4))
    if model["earlier_models"]:
        print_table(["earlier models, for `export --before`"], [[moment] for moment in model["earlier_models"]])


def _heading(name: str, feature: dict[str, Any]) -> tuple[str, str, float | None]:
    size = (
        f" ({feature['size']:,}" + f"; {feature['pruned']:,} pruned" * bool(feature["pruned"]) + ")"
        if "size" in feature
        else ""
    )
    return name, feature["type"] + size, sum(feature["weights"].values()) if "weights" in feature else None


def _statistics(kind: str, found: dict[str, Any]) -> str:
    if "strongest" in found:
        return "strongest: " + " ".join(each["token"] for each in found["strongest"])
    if "commonest" in found:
        return ", ".join(f"{value} {count:,.0f}" for value, count in found["commonest"].items())
    if kind == "vector":
        return f"{len(found['mean'])} positions; see --json"
    return ", ".join(f"{name} {value:,.6g}" for name, value in found.items() if value is not None)
