"""The feature types that a config may name."""

from streamnb.errors import ConfigError, shown
from streamnb.model.features.base import FeatureOptions
from streamnb.model.features.bernoulli import BernoulliOptions
from streamnb.model.features.binned import BinnedOptions
from streamnb.model.features.categorical import CategoricalOptions
from streamnb.model.features.gaussian import GaussianOptions
from streamnb.model.features.kde import KdeOptions
from streamnb.model.features.multinomial import MultinomialOptions
from streamnb.model.features.number import NumberOptions
from streamnb.model.features.tallies import CopiesOptions, CountOptions
from streamnb.model.features.text import TextOptions
from streamnb.model.features.vector import VectorOptions
from streamnb.sections import did_you_mean

TYPES: dict[str, type[FeatureOptions]] = {
    "number": NumberOptions,
    "gaussian": GaussianOptions,
    "binned": BinnedOptions,
    "kde": KdeOptions,
    "vector": VectorOptions,
    "categorical": CategoricalOptions,
    "bernoulli": BernoulliOptions,
    "multinomial": MultinomialOptions,
    "text": TextOptions,
    "count": CountOptions,
    "copies": CopiesOptions,
}


def options_from(table: object) -> FeatureOptions:
    if isinstance(table, str):
        table = {"type": table}
    if not isinstance(table, dict) or not isinstance(table.get("type"), str):
        raise ConfigError('give a type, as in "number" or { type = "text" }')
    if table["type"] not in TYPES:
        hint = did_you_mean(table["type"], TYPES) or f" (the types are {', '.join(TYPES)})"
        raise ConfigError(f"unknown type {shown(table['type'])}{hint}")
    return TYPES[table["type"]].read(table)
