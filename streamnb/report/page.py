"""Filling in the template. It escapes everything, and its policy lets no script run."""

import time
from functools import cache
from typing import TYPE_CHECKING

import orjson

from streamnb import __version__
from streamnb.pipeline.model_view import ModelView, model_view
from streamnb.pipeline.prequential import CurvePoint, Graded
from streamnb.pipeline.scores import base_rate_loss, positive_or_rarest, scores
from streamnb.pipeline.settings import AlertSettings
from streamnb.report import figures
from streamnb.runtime.evaluation import Evaluation
from streamnb.runtime.status import Status
from streamnb.settings import Table

if TYPE_CHECKING:
    import jinja2


def report_page(evaluation: Evaluation, name: str, subtitle: str) -> str:
    graded = evaluation.graded
    pipeline = evaluation.pipeline
    classes = list(evaluation.figures["classes"])
    quality = _quality(graded, figures.loss_curve(graded), classes, pipeline.positive_class, pipeline.settings.alert)
    quality["base_rate"] = evaluation.figures["baselines"]["base_rate"]["log_loss"]
    model = _model(model_view(pipeline.model), classes)
    return _render(name=name, subtitle=subtitle, quality=quality, model=model, alert=evaluation.figures.get("alert"))


def status_page(status: Status) -> str:
    summary = status.summary
    view: Table = {"name": status.name, "live": True, "ready": status.ready}
    if summary is None:
        return _render(**view, subtitle="Starting")
    activity = summary.activity
    graded = summary.graded
    if len(graded.truths):
        view["quality"] = _quality(graded, summary.curve, summary.classes, summary.positive_class, summary.alert)
    if status.model_view:
        view["model"] = _model(status.model_view, summary.classes)
    return _render(
        **view,
        subtitle=f"Quality is test-then-train, over the last {len(graded.truths):,} labels",
        summary=summary,
        checkpoint_age=activity.checkpoint_time and time.time() - activity.checkpoint_time,
        alerts=[orjson.loads(line) for line in reversed(activity.counters.recent_alerts)],
    )


def _quality(
    graded: Graded, curve: list[CurvePoint], classes: list[str], chosen: int | None, alert: AlertSettings | None
) -> Table:
    """`chosen` is the alert's class, once the model has it."""
    positive_class = positive_or_rarest(graded, chosen)
    return {
        **scores(graded, classes, chosen),
        "positive_class": classes[positive_class],
        "base_rate": base_rate_loss(graded),
        "learning": figures.learning_chart(curve, graded),
        "reliability": figures.reliability_chart(graded, positive_class),
        "thresholds": figures.threshold_chart(graded, positive_class, None if chosen is None else alert),
        "matrix": figures.confusion_rows(graded, classes),
    }


def _model(picture: ModelView, classes: list[str]) -> Table:
    classes = list(dict.fromkeys([*classes, *picture.description["classes"]]))
    return {
        "colours": {name: figures.colour(k) for k, name in enumerate(classes)},
        "distributions": {
            name: figures.distribution_chart(each, classes) for name, each in picture.distributions.items()
        },
        "numeric_features": picture.numeric_features,
        "weights": figures.weight_bars(picture.description),
        "tokens": figures.token_bars(picture.description),
    }


def _render(**view: object) -> str:
    return str(_template().render(version=__version__, **view))


@cache
def _template() -> "jinja2.Template":
    import jinja2  # only a page needs it, and a worker should start quickly

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("streamnb.report", "templates"), autoescape=True, trim_blocks=True
    )
    environment.filters["count"] = lambda value: f"{value:,.0f}"
    environment.filters["fixed"] = lambda value: "–" if value is None else f"{value:.3f}"
    environment.filters["percent"] = lambda value: "–" if value is None else f"{value:.1%}"
    return environment.get_template("page.html")
