"""Which config a state directory belongs to, so that two cannot teach one model by mistake.

A config is known by its name and its label field. All else may be edited, and label fields may be added to a list or
taken from it.
"""

from streamnb.config import Config
from streamnb.errors import StateError
from streamnb.schema.event_settings import EventSettings
from streamnb.state.meta import CheckpointMeta, Owner


def owner_of(config: Config) -> Owner:
    return Owner(name=config.name, label_fields=config.events.label_fields)


def check_owner(config: Config, meta: CheckpointMeta) -> None:
    """Raise StateError if the checkpoint is another config's."""
    # Formats 1 and 2 kept no name, so the first config to come gives it.
    owner = meta.owner or Owner(name=config.name, label_fields=EventSettings.read(meta.settings["events"]).label_fields)
    earlier, now = set(config.events.places(owner.label_fields)), set(config.events.label_fields)
    if owner.name != config.name:
        difference = f"belongs to {owner.name!r}, and this config's name is {config.name!r}"
    elif not (earlier <= now or now <= earlier):
        difference = (
            f"was learned from the label field {owner.label_fields[0]!r}, "
            f"and this config's is {config.events.label_field!r}"
        )
    else:
        return
    raise StateError(
        f"the model in {config.state_directory} {difference}. Give this config a state.path of its own; "
        "or, if it is the same model under a new name, run `streamnb rename CONFIG`"
    )


def check_rename(config: Config, meta: CheckpointMeta) -> None:
    """Raise StateError if a replay is due. A new name is a new consumer group, which cannot say how far to replay."""
    if meta.kafka and not meta.kafka.stopped_cleanly and meta.owner and meta.owner.name != config.name:
        raise StateError(
            f"the worker {meta.owner.name!r} did not stop cleanly. Run it once more under that name, with --until-end"
        )
