"""A model as one `.npz` file. docs/contributing.md describes the format.

Kernels check no bounds, so nothing read from a file reaches one before its shape and range have been checked.
"""

import io
import math
import os
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Annotated, Literal

import numpy as np
import orjson
from pydantic import BaseModel, Field, StrictInt

from streamnb import private
from streamnb.compiled import Array
from streamnb.errors import ConfigError, StateError
from streamnb.model.features.base import Feature, empty_statistics
from streamnb.model.joint.base import JointChannel
from streamnb.model.joint.joint_kinds import JOINT_MODELS
from streamnb.model.model import Model, mixer_class
from streamnb.model.spec import Spec
from streamnb.model.state import VERSION, EarlierLimit, ModelState, StoredFeature, StoredJointModel
from streamnb.model.stats.arrays import Statistics
from streamnb.schema.values import class_key, label_text
from streamnb.sections import Table
from streamnb.upgrades.model_file import upgrade_feature, upgrade_joint_model, upgrade_mixer, upgrade_tables

# All arrays of one type lie end to end in one member, since a ZIP member for each would be slow.
_POOLS: dict[str, np.dtype[np.generic]] = {
    "floats": np.dtype("<f8"),
    "bytes": np.dtype("u1"),
    "singles": np.dtype("<f4"),
    "integers": np.dtype("<i4"),
}
_PIECE_BYTES = 2**22
_Count = Annotated[StrictInt, Field(ge=0, lt=2**53)]
_Shapes = dict[str, tuple[_Count, ...]]


class _FeatureEntry(BaseModel, defer_build=True):
    name: str
    channel: _Count
    created_seq: Annotated[_Count, Field(alias="born")]
    arrays: _Shapes


class _JointEntry(BaseModel, defer_build=True):
    kind: str
    channel: _Count
    created_seq: _Count
    arrays: _Shapes


class _Header(BaseModel, defer_build=True, allow_inf_nan=False):
    format: Literal["streamnb-model"]
    version: Annotated[int, Field(ge=1)]
    spec: Table
    classes: list[str]
    update_seq: Annotated[_Count, Field(alias="clock")]
    half_lives: float
    labels_since: _Count
    earlier_limits: list[tuple[_Count, Annotated[StrictInt, Field(ge=1, le=10**7)]]] = []
    mixer: Annotated[_Shapes, Field(alias="layer")]
    features: list[_FeatureEntry]
    joint_models: list[_JointEntry] = []
    labels_at_arrival: list[list[_Count]] = []  # a class's index is the number of older classes


def dumps(model: Model, attachments: Mapping[str, bytes] | None = None, comment: bytes = b"") -> bytes:
    """`attachments` and `comment` are for whoever stores the model. Loading it takes no notice of them."""
    state = model.state()
    header = {
        "format": "streamnb-model",
        "version": VERSION,
        "spec": state.spec.table(),
        "classes": state.classes,
        "clock": state.update_seq,
        "half_lives": state.half_lives,
        "labels_since": state.labels_since,
        "earlier_limits": list(map(tuple, state.earlier_limits)),
        "layer": _shapes(state.mixer),
        "features": [
            {"name": feature.name, "channel": feature.channel, "born": feature.created_seq, "arrays": _shapes(stored)}
            for feature, stored in state.features
        ],
        "joint_models": [own._asdict() | {"arrays": _shapes(stored)} for own, stored in state.joint_models],
        "labels_at_arrival": list(state.labels_at_arrival.values()),
    }
    groups = [state.mixer, *(stored for _, stored in state.features), *(stored for _, stored in state.joint_models)]
    arrays = [group[name] for group in groups for name in sorted(group)]
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as members:
        members.comment = comment
        for name, data in {"header": orjson.dumps(header), **(attachments or {})}.items():
            _write_member(members, name, np.dtype("u1"), [np.frombuffer(data, np.uint8)])
        for name, dtype in _POOLS.items():
            _write_member(members, name, dtype, [array for array in arrays if array.dtype == dtype])
    return buffer.getvalue()


def loads(data: bytes, source: str = "the model") -> Model:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as members:
            table = orjson.loads(_read_member(members, "header", np.dtype("u1")).tobytes())
            if table["format"] == "streamnb-model" and table["version"] > VERSION:
                raise StateError(
                    f"{source} was saved by a later release (format {table['version']}; this one reads up to "
                    f"{VERSION}). Upgrade streamnb"
                )
            pools = _Pools(members)
        header = _Header.model_validate(table)
        model = Model(_state(header, pools))
        if header.version < 2:  # it had no joint models
            model.add_declared()
        return model
    except StateError:
        raise
    except ConfigError as error:
        raise StateError(f"{source} cannot be used here: {error}") from None
    except Exception as error:  # zipfile and NumPy raise a dozen kinds on bad bytes
        cause = str(error).partition("\n")[0]
        raise StateError(f"{source} is damaged, or is not a streamnb model ({cause})") from None


def attachment(data: bytes, name: str) -> bytes | None:
    """From a file that `loads` has accepted."""
    with zipfile.ZipFile(io.BytesIO(data)) as members:
        if f"{name}.npy" not in members.namelist():
            return None
        return _read_member(members, name, np.dtype("u1")).tobytes()


def comment(data: bytes) -> bytes:
    with zipfile.ZipFile(io.BytesIO(data)) as members:
        return members.comment


def write_file(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Replace a file in one step, so that a crash or a power failure leaves the old one or the new.

    A new file is private, and one that is replaced keeps its mode.
    """
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with open(partial, "wb", opener=private.opener) as file:
            with suppress(OSError):  # there is none yet, or the file system has no modes
                shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
        if os.name == "posix":  # the new name is only durable once its directory is; Windows cannot open one
            directory = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(directory)
            finally:
                os.close(directory)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def _shapes(arrays: Statistics) -> _Shapes:
    return {name: arrays[name].shape for name in sorted(arrays)}


def _write_member(members: zipfile.ZipFile, name: str, dtype: np.dtype[np.generic], arrays: list[Array]) -> None:
    """In pieces, so that saving a large model takes the memory of one copy."""
    with members.open(f"{name}.npy", "w", force_zip64=True) as member, io.BufferedWriter(member, 2**16) as file:
        layout = {"descr": dtype.str, "fortran_order": False, "shape": (sum(array.size for array in arrays),)}
        np.lib.format.write_array_header_1_0(file, layout)
        for array in arrays:
            rows = max(_PIECE_BYTES * len(array) // max(array.nbytes, 1), 1)
            for start in range(0, len(array), rows):
                file.write(array[start : start + rows].tobytes())


def _read_member(members: zipfile.ZipFile, name: str, dtype: np.dtype[np.generic]) -> Array:
    # Nothing is compressed, so memory is bounded by the file's size. Reading a member checks its CRC.
    _require(members.getinfo(f"{name}.npy").compress_type == zipfile.ZIP_STORED, "a compressed member")
    data = members.read(f"{name}.npy")
    stream = io.BytesIO(data)
    np.lib.format.read_magic(stream)
    _require(np.lib.format.read_array_header_1_0(stream)[2] == dtype, "a member of the wrong type")
    return np.frombuffer(data, dtype, offset=stream.tell())


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


class _Pools:
    def __init__(self, members: zipfile.ZipFile) -> None:
        self._pools = {dtype: np.zeros(0, dtype) for dtype in _POOLS.values()}  # format 1 lacks some
        for name, dtype in _POOLS.items():
            if f"{name}.npy" in members.namelist():
                pool = self._pools[dtype] = _read_member(members, name, dtype)
                least, greatest = (float(extreme(initial=0)) for extreme in (pool.min, pool.max))
                _require(least > -1e150 and greatest < 1e150, "a number out of range")

    def take(self, shapes: _Shapes, patterns: Statistics) -> Statistics:
        """The next arrays, each of its pattern's type. One that has no pattern is of floats."""
        arrays = {}
        for name, shape in sorted(shapes.items()):
            dtype = patterns[name].dtype if name in patterns else _POOLS["floats"]
            pool = self._pools[dtype]
            arrays[name] = pool[: math.prod(shape)].reshape(shape)
            self._pools[dtype] = pool[math.prod(shape) :]
        return arrays


def _shaped_like(patterns: Statistics, arrays: Statistics) -> Statistics:
    """Check that they are, apart from the rows of those patterns that have none."""
    _require(arrays.keys() == patterns.keys(), "unexpected arrays")
    for name, pattern in patterns.items():
        shape = arrays[name].shape
        fixed = slice(0 if len(pattern) else 1, None)
        _require(len(shape) == pattern.ndim and shape[fixed] == pattern.shape[fixed], "a bad shape")
    return arrays


def _state(header: _Header, pools: _Pools) -> ModelState:
    spec = Spec.read(upgrade_tables(header.spec))
    classes = header.classes
    keys = set(map(class_key, classes))
    _require(all(name == label_text(name) for name in classes), "a bad class name")
    _require(len(keys) == len(classes) and keys >= spec.declared_keys, "bad classes")
    _require(all(any(each) and len(each) < len(classes) for each in header.labels_at_arrival), "a bad late class")
    channels = header.mixer["by_channel"][1]
    empty = mixer_class(spec).empty(len(classes), channels)
    mixer = _shaped_like(empty, upgrade_mixer(pools.take(header.mixer, empty), header.version))
    _require(mixer_class(spec).is_sound(mixer), "an unsound mixer")
    features = []
    free_channel = 0
    for entry in header.features:
        options = spec.options(entry.name)
        if options is None:
            raise ValueError("a feature that its config lacks")
        feature = Feature(entry.name, options, entry.channel, entry.created_seq)
        kind = options.model_class(spec.context)
        _require(free_channel <= feature.channel <= channels - len(kind.channels), "a bad channel")
        free_channel = feature.channel + len(kind.channels)
        empty = empty_statistics(feature, spec.context, len(classes))
        stored = upgrade_feature(pools.take(entry.arrays, empty), empty, header.version, header.update_seq)
        statistics = _shaped_like(empty, stored)
        _require(kind.is_sound(statistics), "unsound statistics")
        features.append(StoredFeature(feature, statistics))
    names = {entry.name for entry in header.features}
    _require(len(names) == len(features) and names.issuperset(spec.new_fields().plain), "bad features")
    return ModelState(
        spec,
        mixer,
        classes,
        features,
        header.update_seq,
        header.half_lives,
        header.labels_since,
        list(map(EarlierLimit._make, header.earlier_limits)),
        [_joint_model(entry, header, features, pools, spec) for entry in header.joint_models],
        {len(each): each for each in header.labels_at_arrival},
    )


def _joint_model(
    entry: _JointEntry, header: _Header, features: list[StoredFeature], pools: _Pools, spec: Spec
) -> StoredJointModel:
    kind = JOINT_MODELS[entry.kind]
    sources = sum(kind.reads(feature.options) for feature, _ in features)
    _require(entry.channel < header.mixer["by_channel"][1] and kind.applies(spec, sources), "a bad joint model")
    empty = kind.empty(sources, len(header.classes))
    stored = upgrade_joint_model(entry.kind, pools.take(entry.arrays, empty), empty, header.version)
    statistics = _shaped_like(empty, stored)
    _require(kind.is_sound(statistics), "unsound statistics")
    return StoredJointModel(JointChannel(entry.kind, entry.channel, entry.created_seq), statistics)
