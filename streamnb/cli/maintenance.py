"""The commands that change a deployment's model or state."""

import logging
from pathlib import Path

import click

from streamnb.cli.options import EXISTING, config_argument, reset_option, state_option
from streamnb.errors import StreamnbError, counted, shown

log = logging.getLogger("streamnb")


@click.command("restore")
@config_argument
@click.argument("model_path", metavar="IN.npz", type=EXISTING)
@state_option
@reset_option
def restore(config_path: Path, model_path: Path, state: Path | None, reset: tuple[str, ...]) -> None:
    """Replace a deployment's model, and keep its offsets. A single worker must be stopped."""
    from streamnb.admin import models
    from streamnb.config import load_config

    model = models.restore(load_config(config_path, state), model_path.read_bytes(), str(model_path), reset)
    log.info("restored %s, with %s", model_path, counted(model.labels_seen, "label"))


@click.command("retrain")
@config_argument
@click.option("--force", is_flag=True, help="Go on even if some of the model's labels cannot be learned again.")
@state_option
def retrain(config_path: Path, force: bool, state: Path | None) -> None:
    """Learn the ledger's labels afresh, under the config as it is now. Workers may be running."""
    from streamnb.admin import remembered, retraining

    done = retraining.retrain(remembered.load_for_ledger(config_path, state), force)
    if done.rejected:
        log.warning("left out %s that this config rejects", counted(done.rejected, "label"))
    log.info(
        "retrained on %s. To go back, `streamnb restore` %s under the old config",
        counted(done.labels, "label"),
        done.replaced,
    )


def _conditions(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[tuple[str, str]]:
    conditions = []
    for text in given:
        # A path may hold a "=" of its own, as in values[id=author].v
        closed = text.find("]") + 1 if "[" in text.partition("=")[0] else 0
        name, _, value = text[closed:].partition("=")
        if not (text[:closed] + name and value.strip()):
            raise click.BadParameter("give a field and its value, as in author=alice.")
        conditions.append((text[:closed] + name, value))
    return conditions


_where_option = click.option(
    "--where",
    "conditions",
    metavar="FIELD=VALUE",
    required=True,
    multiple=True,
    callback=_conditions,
    help="Which events. Repeat it to narrow them down.",
)
_timeout_option = click.option(
    "--timeout", type=click.FloatRange(1), default=300, show_default=True, help="Seconds to wait for the workers."
)


def _still_pending(count: int, noun: str, timeout: float) -> StreamnbError:
    return StreamnbError(
        f"{counted(count, noun)} not applied within {timeout:g} s. They are in the inbox, and apply once a worker gets "
        "to them; run this again to check"
    )


@click.command("label")
@config_argument
@_where_option
@click.option("--as", "name", metavar="CLASS", help="The label to give them.")
@click.option("--retract", is_flag=True, help="Take back the labels that they were given together.")
@click.option("--overrule", is_flag=True, help="Change their own labels too, as if each were sent by id.")
@_timeout_option
@state_option
def label(
    config_path: Path,
    conditions: list[tuple[str, str]],
    name: str | None,
    retract: bool,
    overrule: bool,
    timeout: float,
    state: Path | None,
) -> None:
    """Give one label to all matching events in the ledger, or take it back."""
    if retract == (name is not None):
        raise click.UsageError("give either --as CLASS or --retract.")
    from streamnb.admin import labeling, remembered

    config = remembered.load_for_ledger(config_path, state)
    (done, pending, unreachable), matched, with_their_own = labeling.label(config, conditions, name, overrule, timeout)
    what = "retracted the labels of" if retract else "labeled"
    log.info("%s %s, of %s that matched", what, counted(len(done), "event"), f"{matched:,}")
    if with_their_own:
        log.info("left %s with labels of their own; --overrule changes those too", counted(with_their_own, "event"))
    if unreachable:
        raise StreamnbError(
            f"could not reach {counted(len(unreachable), 'event')}, whose ids are very long record keys"
        )
    if pending:
        raise _still_pending(len(pending), "retraction" if retract else "label", timeout)


@click.command("erase")
@config_argument
@_where_option
@_timeout_option
@state_option
def erase(config_path: Path, conditions: list[tuple[str, str]], timeout: float, state: Path | None) -> None:
    """Remove matching events, and what only they taught, from the ledger and the model."""
    from streamnb.admin import erasure, remembered

    config = remembered.load_for_ledger(config_path, state)
    outcome = erasure.erase(config, conditions, timeout)
    log.info("erased %s, of %s in the ledger", counted(outcome.erased, "event"), f"{outcome.searched:,}")
    if outcome.labels_out_of_reach:
        log.warning(
            "could not search the events behind %s of the model's, which are not in the ledger. "
            "`streamnb retrain CONFIG --force` makes a model without them",
            counted(outcome.labels_out_of_reach, "label"),
        )
    places = "Kafka's topics" if config.kafka else "output files and dead letters"
    log.info("copies may remain in %s, in exports, and in earlier models for %g days", places, config.state.keep_days)
    if outcome.unreachable:
        raise StreamnbError(
            f"could not reach {counted(len(outcome.unreachable), 'event')}, such as {shown(outcome.unreachable[0])}: "
            "no worker remembers it, or its id is a very long record key. `streamnb retrain CONFIG` drops the former"
        )
    if outcome.pending:
        raise _still_pending(len(outcome.pending), "erasure", timeout)


@click.command("rename")
@config_argument
@state_option
def rename(config_path: Path, state: Path | None) -> None:
    """Give a stopped worker's state this config's name and label field."""
    from streamnb.admin import models
    from streamnb.config import load_config

    config = load_config(config_path, state, with_kafka=False)
    models.rename(config)
    log.info("%s now belongs to %r", config.state_directory, config.name)
