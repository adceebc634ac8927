"""A config, with any features to reset, as a change to a learned model.

One worker applies it after its replay. A cluster writes it to its log, and every replica applies it there.
"""

import logging
from collections.abc import Collection
from typing import NamedTuple

from streamnb.model.migrate import check_edit, differences, inheriting, migrate, needs_migration
from streamnb.model.model import Model
from streamnb.model.spec import Spec

log = logging.getLogger("streamnb")


class ConfigEdit(NamedTuple):
    spec: Spec
    reset: Collection[str] = ()

    def changes(self, model: Model) -> bool:
        return needs_migration(model, self.spec, self.reset)

    def check(self, model: Model) -> None:
        """Raises if the edit would lose statistics without the user's consent."""
        if self.changes(model):
            check_edit(model, self.spec, self.reset)

    def announce(self, model: Model, has_ledger: bool) -> None:
        for change in differences(model, self.spec):
            log.info("config changed: %s", change)
        for name in self.reset:
            log.info("dropping what was learned about %r", name)
        if self.reset and has_ledger:
            log.warning(
                "labels that the ledger holds are ignored if they are sent again. "
                "To learn them under this config, run `streamnb retrain CONFIG`"
            )

    def spelled_out(self, model: Model) -> "ConfigEdit":
        """With the options that the config leaves out as they are for this model."""
        return self._replace(spec=inheriting(model, self.spec, self.reset))

    def apply(self, model: Model) -> Model:
        return migrate(model, self.spec, self.reset)
