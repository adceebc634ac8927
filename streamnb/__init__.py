"""A streaming Naive Bayes classifier. The names in `__all__` are the library's whole public surface."""

from typing import TYPE_CHECKING, Any

from streamnb.errors import ConfigError, EventError, StateError, StreamnbError

if TYPE_CHECKING:
    from streamnb.classifier import Classifier

__all__ = ["Classifier", "ConfigError", "EventError", "StateError", "StreamnbError"]
__version__ = "0.2.0"


def __getattr__(name: str) -> Any:
    # Numba takes longer to import than `streamnb --help` may take in all.
    if name == "Classifier":
        from streamnb.classifier import Classifier

        return Classifier
    raise AttributeError(f"module 'streamnb' has no attribute {name!r}")
