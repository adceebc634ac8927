"""MODEL: an exported file, or a config, which stands for that deployment's latest checkpoint."""

from pathlib import Path
from typing import NamedTuple

from streamnb.admin.models import read_model
from streamnb.config import Config, load_config
from streamnb.errors import ConfigError
from streamnb.model import archive
from streamnb.model.model import Model


class Opened(NamedTuple):
    model: Model
    data: bytes
    config: Config | None
    earlier: list[float]


def open_model(path: Path, state: Path | None, before: float | None = None) -> Opened:
    data = path.read_bytes()
    if path.suffix.lower() == ".npz" or data.startswith(b"PK\3\4"):
        if before is not None:
            raise ConfigError("--before needs a config: a model file holds only one model")
        return Opened(archive.loads(data, str(path)), data, None, [])
    config = load_config(path, state, with_kafka=False)
    data, earlier = read_model(config, before)
    return Opened(archive.loads(data, f"the model of {path}"), data, config, earlier)
