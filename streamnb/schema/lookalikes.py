"""Classes that may be one class in two spellings, as when exports from two systems are joined.

They are not merged, since only the user knows whether `1` means `TRUE`, and stored models hold them apart.
"""

import re
from collections import defaultdict
from collections.abc import Sequence

from streamnb.errors import shown
from streamnb.schema.values import folded

_SYNONYMS = [
    ["true", "t", "yes", "y", "1", "on", "wahr", "ja", "vrai", "oui", "verdadero", "si", "sí"],
    ["false", "f", "no", "n", "0", "off", "falsch", "nein", "faux", "non", "falso"],
    ["ok", "okay", "io", "pass", "passed"],
    ["nok", "notok", "nio", "ng", "fail", "failed"],
]
_MEANINGS = {word: words[0] for words in _SYNONYMS for word in words}
_PUNCTUATION = re.compile(r"""[\s_'"]|(?<=[^\W\d])-(?=[^\W\d])|\.(?!\d)|^\+?0*(?=\d)|[.,]0+$""")
_PAIRS_NAMED = 4


def lookalike_warning(classes: Sequence[str]) -> str | None:
    """
    >>> print(lookalike_warning(["TRUE", "FALSE", "1", "0"])[:69])
    'TRUE' and '1', 'FALSE' and '0' are different classes. If they mean t
    >>> lookalike_warning(["A", "F", "N", "T", "Y", "Z"])
    """
    plain = {name: _PUNCTUATION.sub("", folded(name)) for name in classes}
    are_verdicts = sum(word not in _MEANINGS for word in plain.values()) <= 1
    groups = defaultdict(list)
    for name, word in plain.items():
        groups[_MEANINGS.get(word, word) if are_verdicts else word].append(name)
    alike = [" and ".join(map(shown, names[:3])) for names in groups.values() if len(names) > 1]
    if not alike and len(classes) == 4 and {word for word in plain.values() if word.isdecimal()} == {"0", "1"}:
        alike = [" and ".join(map(shown, classes))]
    if not alike:
        return None
    return (
        f"{', '.join(alike[:_PAIRS_NAMED])} are different classes. If they mean the same, write each class one way; "
        "events.classes makes any other spelling a rejection"
    )
