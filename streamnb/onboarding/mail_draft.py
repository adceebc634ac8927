"""A commented config for mail. Its fields are always the same, so the sample only settles the classes and the leaks."""

from collections import Counter
from collections.abc import Sequence
from typing import cast

from streamnb.schema.events import Document
from streamnb.schema.values import class_key, label_text
from streamnb.sections import quoted

_UNWANTED = ("spam", "junk", "phishing", "phish", "bad")
_FEWEST_TO_JUDGE = 20  # messages of a class
_NEARLY_ALL = 0.95
# Mail programs write these, and in a small sample one may fall to one class by chance.
_STANDARD = ("content-", "list-", "mime-", "in-reply-to", "references", "reply-to", "message-id", "date", "to", "cc")

_TABLES = """\
[features]
subject = "text"
body = "text"                 # what a reader sees, from the plain or the HTML part
from = "categorical"          # the sender's address
from_domain = "categorical"
links = "multinomial"         # their domains
part_types = "multinomial"
{header_names}
# Any header can be a feature. Never take one that an earlier filter wrote: it gives the answer away.
# mailer = {{ type = "categorical", from = "headers.x-mailer" }}

{alert}

[output]
copy = ["from", "subject"]    # since a hash tells a person nothing
# explain = 3

# Remember messages, so that a label can come later or be corrected.
[feedback]
"""


def mail_tables(
    documents: Sequence[Document], label: str, identifier: str | None, classes: Sequence[str]
) -> tuple[str, list[str]]:
    """Return the config from `[events]` to `[feedback]`, and warnings. `classes` are all that there are, if known."""
    labels = [_label(document, label) for document in documents]
    counts = Counter(filter(None, labels))
    known = list({class_key(each): each for each in [*classes, *counts]}.values())
    lines = ["[events]", 'unwrap = "mail"               # a message\'s id is its hash, unless it is given one']
    lines.append('time = "received"             # that of the topmost Received, or else of Date')
    if identifier:
        lines.append(f"id = {quoted(identifier)}")
    if label != "label":
        lines.append(f"label = {quoted(label)}")
    if len(known) > 1:
        listed = f"classes = [{', '.join(map(quoted, known))}]"
        shares = ", ".join(f"{quoted(name)}: {count:,}" for name, count in counts.most_common(12))
        lines += [f"# {shares}. Any other label is rejected.", listed if classes else f"# {listed}"]
    leaks = _telling_headers(documents, labels)
    warnings = []
    header_names = 'header_names = "multinomial"  # but for those of known filters'
    if leaks:
        missing = ", ".join(map(quoted, leaks))
        header_names = f'header_names = {{ type = "multinomial", missing = [{missing}] }}  # those give the label away'
        warnings.append(f"left out the headers that nearly all of one class has and the rest lack: {missing}")
    if len(known) < 2:
        warnings.append("a model needs two classes to learn. Give each a mailbox, as in: inbox --as ham junk --as spam")
    unwanted = next((name for name in known if class_key(name) in _UNWANTED), None)
    alert = ["[alert]", f"class = {quoted(unwanted or 'spam')}", "threshold = 0.9"]
    alert_table = "\n".join(alert if unwanted else [f"# {line}" for line in alert])
    return "\n".join([*lines, "", _TABLES.format(header_names=header_names, alert=alert_table)]), warnings


def _label(document: Document, field: str) -> str | None:
    value = document.get(field, document.get("label"))  # the latter is from --as
    return label_text(value) if isinstance(value, str | int) and len(str(value)) < 200 else None


def _telling_headers(documents: Sequence[Document], labels: Sequence[str | None]) -> list[str]:
    """Find the marks of an unknown filter, or of how one class was gathered."""
    names: dict[str, Counter[str]] = {label: Counter() for label in labels if label}
    sizes: Counter[str] = Counter()
    for document, label in zip(documents, labels):
        if label and isinstance(document.get("header_names"), list):
            names[label].update(map(str, cast(list[object], document["header_names"])))
            sizes[label] += 1
    everywhere = sum(names.values(), Counter[str]())
    return sorted(
        name
        for label, own in names.items()
        if min(sizes[label], others := sizes.total() - sizes[label]) >= _FEWEST_TO_JUDGE
        for name, count in own.items()
        if count >= _NEARLY_ALL * sizes[label] and everywhere[name] - count <= (1 - _NEARLY_ALL) * others
        if not name.startswith(_STANDARD)
    )
