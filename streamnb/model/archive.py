"""A model as one `.npz` file. docs/state.md describes the format.

Kernels check no bounds, so nothing read from a file reaches one before its shape and range have been checked.
"""

import io
import math
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from streamnb.errors import ConfigError, StateError
from streamnb.model import layer
from streamnb.model.compiled import Array
from streamnb.model.features.block import Feature, Statistics
from streamnb.model.fields import Fields
from streamnb.model.model import Contents, Model
from streamnb.model.names import class_key, label_text
from streamnb.model.spec import Spec

FORMAT, VERSION = "streamnb-model", 1
_POOLS: dict[str, np.dtype[Any]] = {"floats": np.dtype("<f8"), "bytes": np.dtype("u1")}


def dumps(model: Model) -> bytes:
    contents = model.contents()
    pools: dict[str, list[Array]] = {name: [np.zeros(0, dtype)] for name, dtype in _POOLS.items()}

    def shapes(arrays: Statistics) -> dict[str, Any]:
        for _, array in sorted(arrays.items()):
            pools["bytes" if array.dtype == np.uint8 else "floats"].append(array.ravel())
        return {name: array.shape for name, array in arrays.items()}

    header = {
        "format": FORMAT,
        "version": VERSION,
        "spec": contents.spec.table(),
        "classes": contents.classes,
        "clock": contents.clock,
        "half_lives": contents.half_lives,
        "labels_since": contents.labels_since,
        "layer": shapes({"by_channel": contents.by_channel, "by_class": contents.by_class}),
        "features": [
            {"name": each.name, "channel": each.channel, "born": each.born, "arrays": shapes(stored)}
            for each, stored in contents.features
        ],
    }
    buffer = io.BytesIO()
    members: dict[str, Any] = {name: np.concatenate(parts, dtype=_POOLS[name]) for name, parts in pools.items()}
    np.savez(buffer, header=np.frombuffer(orjson.dumps(header), np.uint8), **members)
    return buffer.getvalue()


def loads(data: bytes, source: str = "the model") -> Model:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as members:
            header = orjson.loads(_member(members, "header", np.dtype("u1")).tobytes())
            _require(header["format"] == FORMAT, "another format")
            if header["version"] > VERSION:
                raise StateError(
                    f"{source} was saved by a later release (format {header['version']}; this one reads up to "
                    f"{VERSION}). Upgrade streamnb"
                )
            pools = _Pools({dtype: _member(members, name, dtype) for name, dtype in _POOLS.items()})
        return Model(_contents(header, pools))
    except StateError:
        raise
    except ConfigError as error:
        raise StateError(f"{source} cannot be used here: {error}") from None
    except Exception as error:  # zipfile and NumPy raise a dozen kinds on bad bytes
        raise StateError(f"{source} is damaged, or is not a streamnb model ({error})") from None


def write_file(path: Path, data: bytes) -> None:
    """Replace a file in one step, so that a crash leaves the old one or the new."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def _require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _member(members: zipfile.ZipFile, name: str, dtype: np.dtype[Any]) -> Array:
    # Nothing is compressed, so memory is bounded by the file's size. Reading a member checks its CRC.
    _require(members.getinfo(f"{name}.npy").compress_type == zipfile.ZIP_STORED, "a compressed member")
    data = members.read(f"{name}.npy")
    stream = io.BytesIO(data)
    np.lib.format.read_magic(stream)
    _require(np.lib.format.read_array_header_1_0(stream)[2] == dtype, "a member of the wrong type")
    return np.frombuffer(data, dtype, offset=stream.tell())


class _Pools:
    def __init__(self, pools: dict[np.dtype[Any], Array]) -> None:
        _require((np.abs(pools[_POOLS["floats"]]) < 1e150).all(), "a number out of range")
        self._pools = pools

    def take(self, shapes: dict[str, list[int]], patterns: Statistics) -> Statistics:
        """The next arrays, which must be shaped like `patterns`, apart from the rows of those that have none."""
        _require(shapes.keys() == patterns.keys(), "unexpected arrays")
        arrays = {}
        for name, pattern in sorted(patterns.items()):
            shape, free = tuple(shapes[name]), int(len(pattern) == 0)
            _require(
                len(shape) == pattern.ndim and shape[free:] == pattern.shape[free:] and shape[0] >= 0, "a bad shape"
            )
            pool, size = self._pools[pattern.dtype], math.prod(shape)
            arrays[name], self._pools[pattern.dtype] = pool[:size].reshape(shape), pool[size:]
        return arrays


def _count(value: Any) -> int:
    _require(type(value) is int and 0 <= value < 2**53, "a bad count")
    return int(value)


def _contents(header: dict[str, Any], pools: _Pools) -> Contents:
    spec, classes = Spec.read(header["spec"]), list(header["classes"])
    _require(all(name == label_text(name) for name in classes), "a bad class name")
    keys = set(map(class_key, classes))
    _require(len(keys) == len(classes) and keys >= set(map(class_key, spec.declared_classes)), "bad classes")
    channels = _count(header["layer"]["by_channel"][1])
    patterns = {"by_channel": np.broadcast_to(0.0, (2, channels)), "by_class": np.zeros((layer.STORED, len(classes)))}
    arrays = pools.take(header["layer"], patterns)
    _require((np.delete(arrays["by_class"], layer.BIAS, axis=0) >= 0).all(), "a negative count")
    _require((arrays["by_class"][layer.LABELS] < 2**53).all(), "a bad count")
    _require((arrays["by_channel"][layer.TRUST_SQUARES] >= 0).all(), "a negative square")
    contents = Contents(spec, classes, [], arrays["by_class"], arrays["by_channel"], _count(header["clock"]))
    contents.half_lives, contents.labels_since = float(header["half_lives"]), _count(header["labels_since"])
    fields, free_channel = Fields(spec), 0
    for entry in header["features"]:
        options: Any = fields.options(entry["name"])
        feature = Feature(entry["name"], options, _count(entry["channel"]), _count(entry["born"]))
        kind = options.block(spec.weighted)
        _require(free_channel <= feature.channel <= channels - len(kind.channels), "a bad channel")
        free_channel = feature.channel + len(kind.channels)
        stored = pools.take(entry["arrays"], kind.empty(options, len(classes)))
        _require(kind.consistent(options, stored), "inconsistent statistics")
        contents.features.append((feature, stored))
    names = [feature.name for feature, _ in contents.features]
    _require(len(set(names)) == len(names) and set(names) >= set(fields.plain), "bad features")
    return contents
