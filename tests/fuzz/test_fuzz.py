from pathlib import Path

import pytest

from streamnb.errors import StateError
from streamnb.model import archive
from tests.fuzz.targets import TARGETS, seeds


@pytest.mark.parametrize("target", TARGETS)
def test_the_seeds_and_whatever_the_fuzzer_has_found(target):
    inputs = [*seeds(target), *(path.read_bytes() for path in Path(__file__).parent.glob(f"found/{target}-*"))]
    assert [TARGETS[target](data) for data in inputs] == [None] * len(inputs)


def test_a_flipped_bit_is_refused_or_changes_nothing():
    data = seeds("model_file")[0]
    for place in [*range(200), *range(200, len(data), 53), *range(len(data) - 200, len(data))]:
        try:
            model = archive.loads(data[:place] + bytes([data[place] ^ 1 << place % 8]) + data[place + 1 :])
        except StateError:
            continue
        assert archive.dumps(model) == data
