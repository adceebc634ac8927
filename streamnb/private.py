"""Files that hold users' events or words, and so are for their owner alone.

Each is private from the moment that it is created. The process's umask is left alone, since it is the caller's when
streamnb is a library, and since compiled kernels are shared between users.
"""

import logging
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

log = logging.getLogger("streamnb")
FILE_MODE = 0o600
DIRECTORY_MODE = 0o700
_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def opener(path: str | Path, flags: int) -> int:
    """Open a file for `open`, creating it as private. One that exists keeps its mode."""
    return os.open(path, flags, FILE_MODE)


def database(path: Path) -> Path:
    """Create an empty, private file for SQLite if there is none. SQLite gives its side files the same mode."""
    with suppress(FileExistsError):  # closing one that exists would drop this process's locks on it
        os.close(opener(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL))
    return path


def restrict(directory: Path, patterns: Iterable[str]) -> None:
    """Close to other users the files that match, and each directory that holds nothing else.

    The directory may be one that the user keeps other things in, even /tmp, so nothing else is touched.
    """
    own = {path for pattern in patterns for path in directory.glob(pattern) if path.is_file()}
    for folder in [*{path.parent for path in own} - {directory}, directory]:
        if own.issuperset(folder.iterdir()):
            own.add(folder)
    for path in own:
        try:
            if (mode := stat.S_IMODE(path.stat().st_mode)) & _OTHERS:
                path.chmod(mode & ~_OTHERS)
        except FileNotFoundError:  # a side file of SQLite's, which another process has closed
            pass
        except OSError as error:
            log.warning("other users may be able to read %s, whose mode cannot be changed: %s", path, error.strerror)
