"""`output.format`, for a config."""

from streamnb.codecs.flat import Encoder, FlatRecords
from streamnb.config import Config
from streamnb.records import Output


def flat_records(config: Config) -> FlatRecords:
    return FlatRecords(
        config.name,
        config.output.copied,
        config.alert.watches if config.alert else None,
        config.review is not None,
        config.episodes is not None,
    )


def text_encoder(config: Config) -> Encoder | None:
    """None for "json", which predictions are already. "avro" is "flat" here, since a file has no registry."""
    if config.output.format == "json":
        return None
    flat = flat_records(config)
    return flat.as_connect() if config.output.format == "connect" else flat.as_json()


def as_lines(output: Output, encoder: Encoder | None) -> bytes:
    """For a file, whose records have no timestamp."""
    if encoder is None:
        return b"".join(output.chunks)
    return b"".join(encoder(line, 0) + b"\n" for line in output.lines())
