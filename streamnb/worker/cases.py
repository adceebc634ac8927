"""Where the console finds a worker's casebook."""

from typing import Protocol

from streamnb.state.casebook import Casebook


class SharedCases(Protocol):
    """A cluster's casebook. One thread makes all the calls, and it is not the loop's."""

    def up_to_date(self) -> Casebook:
        """Raises `StreamnbError`, with what to tell the user, if it cannot be had just now."""

    def follow(self) -> None:
        """Take in what is new, if anyone has been looking."""

    def close(self) -> None: ...
