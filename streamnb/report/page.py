"""Filling in the template. It escapes everything, and its policy lets no script run."""

import time
from functools import cache
from typing import Any

import orjson

from streamnb import __version__
from streamnb.pipeline.portrait import Portrait, portrait
from streamnb.pipeline.quality import Graded
from streamnb.pipeline.scores import base_rate_loss, focus_class, scores
from streamnb.pipeline.settings import AlertSettings
from streamnb.report import figures
from streamnb.runtime.evaluation import Evaluation
from streamnb.runtime.status import Status


def report_page(evaluation: Evaluation, name: str, subtitle: str) -> str:
    pipeline, graded, classes = evaluation.pipeline, evaluation.graded, list(evaluation.figures["classes"])
    quality = _quality(graded, figures.loss_curve(graded), classes, pipeline.focus, pipeline.settings.alert)
    quality["base_rate"] = evaluation.figures["baselines"]["base_rate"]["log_loss"]
    model = _model(portrait(pipeline.model), classes)
    return _render(name=name, subtitle=subtitle, quality=quality, model=model, alert=evaluation.figures.get("alert"))


def status_page(status: Status) -> str:
    summary, view = status.summary, dict[str, Any](name=status.name, live=True, ready=status.ready)
    if summary is None:
        return _render(**view, subtitle="Starting")
    activity, graded = summary.activity, summary.graded
    if len(graded.truths):
        view["quality"] = _quality(graded, summary.curve, summary.classes, summary.focus, summary.alert)
    if status.portrait:
        view["model"] = _model(status.portrait, summary.classes)
    return _render(
        **view,
        subtitle=f"Quality is test-then-train, over the last {len(graded.truths):,} labels",
        summary=summary,
        checkpoint_age=activity.checkpoint_time and time.time() - activity.checkpoint_time,
        alerts=[orjson.loads(line) for line in reversed(activity.counters.recent_alerts)],
    )


def _quality(
    graded: Graded, curve: list[tuple[int, float]], classes: list[str], chosen: int | None, alert: AlertSettings | None
) -> dict[str, Any]:
    focus = focus_class(graded, chosen)
    rule = (alert.cutoff, alert.budget) if alert and chosen is not None else (None, None)
    return scores(graded, classes, chosen) | {
        "focus": classes[focus],
        "base_rate": base_rate_loss(graded),
        "learning": figures.learning_chart(curve, graded),
        "reliability": figures.reliability_chart(graded, focus),
        "thresholds": figures.threshold_chart(graded, focus, *rule),
        "matrix": figures.confusion_rows(graded, classes),
    }


def _model(picture: Portrait, classes: list[str]) -> dict[str, Any]:
    classes = list(dict.fromkeys([*classes, *picture.description["classes"]]))
    return {
        "colours": {name: f"c{k % figures.COLOURS}" for k, name in enumerate(classes)},
        "distributions": {
            name: figures.distribution_chart(each, classes) for name, each in picture.distributions.items()
        },
        "numeric_features": picture.numeric_features,
        "weights": figures.weight_bars(picture.description),
        "tokens": figures.token_bars(picture.description),
    }


def _render(**view: Any) -> str:
    return str(_template().render(version=__version__, **view))


@cache
def _template() -> Any:
    import jinja2  # only a page needs it, and a worker should start quickly

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("streamnb.report", "templates"), autoescape=True, trim_blocks=True
    )
    environment.filters["count"] = lambda value: f"{value:,.0f}"
    environment.filters["fixed"] = lambda value: "–" if value is None else f"{value:.3f}"
    environment.filters["percent"] = lambda value: "–" if value is None else f"{value:.1%}"
    return environment.get_template("page.html")
