"""The mixer of each `[model] method`."""

from streamnb.model.mixers.base import Mixer
from streamnb.model.mixers.textbook import TextbookMixer
from streamnb.model.mixers.weighted import WeightedMixer

MIXERS: dict[str, type[Mixer]] = {"weighted": WeightedMixer, "textbook": TextbookMixer}
