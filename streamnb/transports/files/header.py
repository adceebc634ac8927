"""Matching a table's column names to the config's, whatever their letter case or padding."""

import re
import unicodedata

from streamnb.errors import InputError, shown

_GAPS = re.compile(r"[\s_-]+")


def _loose(name: str) -> str:
    return _GAPS.sub(" ", unicodedata.normalize("NFKC", name)).strip(" \ufeff").casefold()


class Names:
    def __init__(self, names: list[str]) -> None:
        self._exact = set(names)
        self._loose = {_loose(name): name for name in reversed(names) if "*" not in name}
        self._patterns = [
            (parts, re.compile("(.*?)".join(map(re.escape, parts)), re.IGNORECASE))
            for parts in (name.split("*") for name in names if "*" in name)
        ]

    def configured(self, cell: str) -> str | None:
        """The config's spelling of a column's name."""
        if cell in self._exact or not 0 < len(cell) <= 256:
            return cell if cell in self._exact else None
        if name := self._loose.get(_loose(cell)):
            return name
        for parts, pattern in self._patterns:
            if match := pattern.fullmatch(cell):
                return "".join(part + wild for part, wild in zip(parts, [*match.groups(), ""]))
        return None

    def score(self, cells: list[str]) -> tuple[int, int]:
        """How much a row looks like the header: the names that it holds, then those that fit a pattern."""
        found = set(filter(None, map(self.configured, cells)))
        return len(found & self._exact), len(found)

    def columns(self, header: list[str]) -> list[str | None]:
        """Each column's field name. A column with no name, or a repeat of one that is not needed, has none."""
        names: list[str | None] = []
        for cell in header:
            name = self.configured(cell)
            if name != cell and name in header:  # another column has exactly that name
                name = None
            if name and name in names:
                raise InputError(f"two columns are named {shown(name)}; rename one")
            names.append(name or (cell if cell and cell not in names else None))
        return names
