"""`Classifier` as an estimator of scikit-learn or of River. Each needs only its own library."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamnb.errors import missing_extra

if TYPE_CHECKING:
    from streamnb.compat.for_river import RiverClassifier
    from streamnb.compat.for_sklearn import SklearnClassifier

__all__ = ["RiverClassifier", "SklearnClassifier"]
_NEEDS = {"RiverClassifier": ("river", "river"), "SklearnClassifier": ("sklearn", "scikit-learn")}


def __getattr__(name: str) -> Any:
    if name not in _NEEDS:
        raise AttributeError(f"module 'streamnb.compat' has no attribute {name!r}")
    extra, package = _NEEDS[name]
    try:
        return getattr(import_module(f"streamnb.compat.for_{extra}"), name)
    except ModuleNotFoundError as error:
        if error.name != extra:
            raise
        raise ImportError(str(missing_extra(name, extra, package))) from None
