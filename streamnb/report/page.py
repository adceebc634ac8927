"""Filling in the templates. They escape everything, and their policy lets only our own script run."""

import base64
import hashlib
import time
from collections.abc import Sequence
from contextlib import nullcontext
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, NamedTuple

from streamnb import __version__
from streamnb.evaluation.replay import Evaluation
from streamnb.pipeline.health.health_report import HealthReport
from streamnb.pipeline.model_view import ModelView, model_view, terms_of
from streamnb.pipeline.pipeline_settings import AlertSettings
from streamnb.pipeline.quality.prequential import CurvePoint
from streamnb.pipeline.quality.sampling import Sample
from streamnb.pipeline.quality.scores import alert_scores, base_rate_loss, scores, watched_or_rarest
from streamnb.report import figures
from streamnb.report.answers import Answer, Paces, Problem
from streamnb.report.episodes import episodes_view
from streamnb.report.thresholds import thresholds
from streamnb.sections import Table
from streamnb.worker.activity import Requests
from streamnb.worker.recent import RecentAlert
from streamnb.worker.summary import Summary

if TYPE_CHECKING:
    import jinja2

_PICTURES = 500
_SCRIPTS, _STYLES = ("report.js", "page.js"), ("style.css", "report.css")
_CONSOLE_SCRIPTS = tuple(f"console/{name}.js" for name in ("basics", "marks", "labeling", "event", "lists", "views"))
_CONSOLE_STYLES = ("console/console.css",)


class Now(NamedTuple):
    """What the status page shows below its answers."""

    summary: Summary
    problems: Sequence[Problem]
    alerts: Sequence[RecentAlert]
    requests: Requests
    paces: Paces


class _Inline(NamedTuple):
    """A script or a style sheet, and the digest by which the page's policy allows it."""

    text: str
    digest: str


def report_page(evaluation: Evaluation, name: str, subtitle: str, note: str) -> str:
    """Render an evaluation. `note` says why its labels came late, if nobody asked for that."""
    graded = evaluation.graded
    pipeline = evaluation.pipeline
    classes = list(evaluation.figures["classes"])
    sample = Sample("counted", graded)
    quality = _quality(sample, figures.loss_curve(graded), classes, pipeline.alert_classes, pipeline.settings.alert)
    quality["base_rate"] = evaluation.figures["baselines"]["base_rate"]["log_loss"]
    visit = nullcontext(pipeline)
    view = model_view(lambda: visit, evaluation.sample, terms_of(lambda: visit, evaluation.alert_sample), _PICTURES)
    episodes = episodes_view(evaluation)
    rejected = [(count, evaluation.rejections[reason]) for reason, count in evaluation.counters.reasons.most_common()]
    return _render(
        "page.html",
        script=_inline(*_SCRIPTS),
        style=_inline(*_STYLES),
        name=name,
        subtitle=subtitle,
        now=_render("report.html", quality=quality, rejected=rejected, note=note, episodes=episodes),
        model=model_part(view, pipeline.health.report(), classes),
    )


def status_page(name: str, now: str, model: str | None, model_version: str) -> str:
    """Put the status page together from its two parts, with the console around them."""
    return _render(
        "page.html",
        script=_inline(*_SCRIPTS, *_CONSOLE_SCRIPTS),
        style=_inline(*_STYLES, *_CONSOLE_STYLES),
        name=name,
        live=True,
        now=now,
        model=model,
        model_version=model_version,
    )


def sign_in_page(name: str) -> str:
    return _render(
        "page.html",
        script=_inline(*_SCRIPTS, "console/basics.js", "console/sign_in.js"),
        style=_inline(*_STYLES, *_CONSOLE_STYLES),
        name=name,
        signs_in=True,
        now=_render("console/sign_in.html"),
        model=None,
    )


def now_part(questions: dict[str, Answer], now: Now | None = None) -> str:
    view: Table = {"questions": questions, "made_at": time.time()}
    if now:
        summary = now.summary
        view |= now._asdict()
        watched = [summary.classes[k] for k in summary.alert_classes]
        view["alerts"] = [(each, sum(each.probabilities.get(name, 0) for name in watched)) for each in now.alerts]
        if len(summary.graded.truths):
            view["quality"] = _quality(
                summary.sample, summary.curve, summary.classes, summary.alert_classes, summary.alert
            )
    return _render("status.html", **view)


def model_part(view: ModelView, health: HealthReport, classes: list[str]) -> str:
    classes = list(dict.fromkeys([*classes, *view.description["classes"]]))
    drawn = list(dict.fromkeys(name for each in view.distributions.values() for name in each.densities))
    return _render(
        "model.html",
        view=view,
        colours={name: figures.colour(k) for k, name in enumerate(classes)},
        drawn={name: figures.colour(k) for k, name in enumerate(drawn)},
        features=figures.feature_rows(view, health, drawn),
        tokens=figures.token_bars(view.description),
    )


def _quality(
    sample: Sample, curve: list[CurvePoint], classes: list[str], alert_classes: list[int], alert: AlertSettings | None
) -> Table:
    graded = sample.graded
    watched = watched_or_rarest(graded, alert_classes)
    table = thresholds(graded, classes, alert_classes, alert)
    alert = alert if alert_classes else None
    return {
        **scores(graded, classes, alert_classes),
        "labels": len(graded.truths),
        "basis": sample.basis,
        "recall_range": sample.recall_range,
        "watched": alert.title if alert else classes[watched[0]],
        "alert": alert,
        "alerts": alert_scores(graded, watched),
        "base_rate": base_rate_loss(graded),
        "learning": figures.learning_chart(curve, graded),
        "reliability": figures.reliability_chart(graded, watched if alert or len(classes) == 2 else None),
        "thresholds": table,
        "matrix": figures.confusion_rows(graded, classes),
        "mistakes": figures.commonest_mistakes(graded, classes),
    }


def _render(template: str, **view: object) -> str:
    return str(_environment().get_template(template).render(**view))


@cache
def _inline(*names: str) -> _Inline:
    templates = files("streamnb.report") / "templates"
    text = "\n".join(templates.joinpath(name).read_text(encoding="utf-8") for name in names)
    return _Inline(text, base64.b64encode(hashlib.sha256(text.encode()).digest()).decode())


@cache
def _environment() -> "jinja2.Environment":
    import jinja2  # only a page needs it, and a worker should start quickly

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("streamnb.report", "templates"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals["version"] = __version__
    environment.filters["count"] = lambda value: f"{value:,.0f}"
    environment.filters["fixed"] = lambda value: "–" if value is None else f"{value:.3f}"
    environment.filters["percent"] = lambda value: "–" if value is None else f"{value:.1%}"
    environment.filters["utc"] = lambda moment: datetime.fromtimestamp(int(moment), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return environment
