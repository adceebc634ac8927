"""The classes of a model. A class keeps its index for the model's life."""

from collections.abc import Iterable

from streamnb.schema.steps import NO_CLASS
from streamnb.schema.values import class_key, trimmed

_SPELLINGS_KEPT = 4096


class Classes:
    """
    >>> classes = Classes(["ham", "Spam"])
    >>> classes.find("SPAM"), classes.find("eggs")
    (1, None)
    """

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names: list[str] = []
        self._by_key: dict[str, int] = {}
        # The spellings met so far, which spares most labels their normalising. No label at all is NO_CLASS.
        self.by_spelling: dict[str | None, int] = {None: NO_CLASS}
        for name in names:
            self.add(name)
        for index, name in enumerate(self.names):  # format 1 kept a label's NUL padding
            self._by_key.setdefault(class_key(trimmed(name)), index)

    def __len__(self) -> int:
        return len(self.names)

    def add(self, name: str) -> int:
        index = self._by_key.setdefault(class_key(name), len(self.names))
        if index == len(self.names):
            self.names.append(name)
        return index

    def find(self, label: str | None) -> int | None:
        index = self.by_spelling.get(label)
        if index is None and label is not None:
            index = self._by_key.get(class_key(label))
            if index is not None and len(self.by_spelling) < _SPELLINGS_KEPT:
                self.by_spelling[label] = index
        return index
