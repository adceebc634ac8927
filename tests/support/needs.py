import os

import pytest

from benchmarks.streams import ABSENT, DATA

needs_data = pytest.mark.skipif(not DATA.exists(), reason=ABSENT)


def need(found, what):
    """On a developer's machine a missing program skips its tests. CI installs them all, so there it fails."""
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")
    return found
