"""Earlier models, for rollback: plain model files, sparser with age."""

import math
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from streamnb import private
from streamnb.model.archive import write_file

_NAME = "%Y%m%dT%H%M%S.%fZ.npz"
_NAME_LENGTH = 27
_REPLACED = "replaced-"
_DAY = 86_400


class History:
    def __init__(self, directory: Path, keep_days: float) -> None:
        self._directory, self._keep_days = directory / "models", keep_days

    def models(self) -> list[tuple[float, Path]]:
        """Each model's time and file, oldest first."""
        paths = self._directory.glob("*????????T??????.??????Z.npz")
        return sorted((_time(path), path) for path in paths if len(path.name.removeprefix(_REPLACED)) == _NAME_LENGTH)

    def keep_replaced(self, model: bytes, now: float) -> Path:
        """One that `retrain` has replaced. It is never thinned out, and only goes with age."""
        self._directory.parent.mkdir(private.DIRECTORY_MODE, parents=True, exist_ok=True)  # a cluster has none
        self._directory.mkdir(private.DIRECTORY_MODE, exist_ok=True)
        path = self._directory / datetime.fromtimestamp(now, UTC).strftime(_REPLACED + _NAME)
        write_file(path, model)
        return path

    def keep(self, model: bytes, now: float) -> None:
        models = self.models()
        if not self._keep_days or (models and _holds(models[-1][1], model)):
            return
        self._directory.mkdir(private.DIRECTORY_MODE, exist_ok=True)
        for partial in self._directory.glob(".*.partial"):  # left by a kill
            partial.unlink()
        write_file(self._directory / datetime.fromtimestamp(now, UTC).strftime(_NAME), model)
        kept = worth_keeping([*(moment for moment, _ in models), now], now, self._keep_days)
        for moment, path in models:
            is_pinned = path.name.startswith(_REPLACED) and now - moment <= self._keep_days * _DAY
            if moment not in kept and not is_pinned:
                path.unlink()


def _time(path: Path) -> float:
    return datetime.strptime(path.name.removeprefix(_REPLACED), _NAME).replace(tzinfo=UTC).timestamp()


def worth_keeping(moments: Iterable[float], now: float, keep_days: float) -> set[float]:
    """The last three, and the first of each period, where a period is between a half and the whole of the age.

    Periods are powers of two, so each lies inside the next and a model is never dropped only to be missed later.
    One model from beyond `keep_days` stays too, since it is the one that was in force at that time.
    """
    ordered = sorted(moments)
    expired = [moment for moment in ordered if now - moment > keep_days * _DAY]
    firsts: dict[tuple[int, float], float] = {}
    for moment in ordered[max(len(expired) - 1, 0) :]:
        period = 2 ** int(math.log2(min(max(now - moment, 64), _DAY)))
        firsts.setdefault((period, moment // period), moment)
    return {*firsts.values(), *ordered[-3:]}


def _holds(path: Path, model: bytes) -> bool:
    return path.stat().st_size == len(model) and path.read_bytes() == model
