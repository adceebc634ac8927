"""The ACLs of docs/operations.md. The tests grant what its table lists, so it cannot drift from the product."""

import re

from tests.support.commands import ROOT
from tests.support.stock_kafka import Acl

PAGE = (ROOT / "docs" / "operations.md").read_text()
_ROW = re.compile(r"^\| (\w+) \| (\w+) \| `(.+?)` \| (.+?) \|", re.MULTILINE)


def documented_acls(name, kafka):
    """For a config with this `name` and this `[kafka]` table."""
    (input_topic,) = kafka["input_topics"]
    placeholders = {
        "name": name,
        "input_topics": input_topic,
        "output_topic": kafka["output_topic"],
        "dead_letter_topic": f"{name}-dead-letters",
        "alert_topic": kafka.get("alert_topic", ""),
    }
    acls = []
    for needed_by, resource, pattern, operations in _ROW.findall(PAGE):
        resource_name = re.sub(r"<(\w+)>", lambda found: placeholders[found[1]], pattern)
        if resource_name and (needed_by == "all" or kafka.get(needed_by)):
            for operation in operations.split(", "):
                acls.append(Acl(resource, resource_name.removesuffix("*"), operation, pattern.endswith("*")))
    return acls
