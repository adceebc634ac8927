"""Raw mail, against a target and against bogofilter. It exits 1 if a target is missed.

Both filters get the same files in the same order, that of `--as`. Each scores a message before it learns its label, and
the first tenth is not counted. streamnb has the config that `init` drafts, and bogofilter its defaults.
"""

import shutil
import subprocess
import tarfile
import tempfile
import tomllib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score, roc_curve

from benchmarks.reporting import print_table
from benchmarks.streams import DATA, require_data
from streamnb.deployment.inputs import open_source
from streamnb.onboarding.draft import draft
from streamnb.onboarding.sample import read_sample
from streamnb.raw_mail import canonical, message_id
from streamnb.transports.files.chunk import FileOptions, Input
from tests.support.pipelines import Driven

CORPUS = DATA / "raw" / "spamassassin-mail.tar.xz"
BATCH = 100
_LEARN = {"ham": "-n", "spam": "-s"}


class Figures(NamedTuple):
    """As percentages."""

    area_lost: float
    spam_missed: float
    area_lost_in_batches: float


TARGET = Figures(0.106, 1.6, 0.60)


def unpack(directory):
    with tarfile.open(CORPUS) as archive:
        archive.extractall(directory, filter="data")
    return [Input(str(directory / label), label) for label in _LEARN]


def new_run(config):
    return Driven(**{table: config[table] for table in ("features", "events", "feedback")})


def in_order(inputs, config):
    source = open_source(inputs, FileOptions(), new_run(config).settings.spec)
    return [Path(origin) for chunk in source.chunks() for origin in chunk.origins]


def batches(files, size):
    return (files[start : start + size] for start in range(0, len(files), size))


def streamnb(config, files, size):
    """Each message comes bare, and its label later by its id."""
    records = []
    for batch in batches(files, size):
        messages = [file.read_bytes() for file in batch]
        records += messages
        records += [{"id": message_id(canonical(raw)), "label": file.parent.name} for raw, file in zip(messages, batch)]
    run = new_run(config)
    answers = run.feed(records)
    assert run.outcomes == {"predicted": len(files), "joined": len(files)}, run.outcomes
    return [answer["probabilities"].get("spam", 0.5) for answer in answers]


def bogofilter(files, size):
    scores = []
    with tempfile.TemporaryDirectory() as wordlist:

        def call(option, files):
            """Its log of transactions is left off, which only makes it quicker."""
            command = ["bogofilter", "--no-config-file", "--db-transaction=no", "-d", wordlist, option, "-B", *files]
            done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
            assert done.returncode < 3, done.stderr  # the others are verdicts
            return done.stdout.splitlines()

        for batch in batches(files, size):
            # Until it has learned something, it has no word list to score by.
            scores += [float(line.split()[-1]) for line in call("-TT", batch)] if scores else [0.5] * len(batch)
            for label, option in _LEARN.items():
                if own := [file for file in batch if file.parent.name == label]:
                    call(option, own)
    return scores


def measure(scores_at, files):
    skip = len(files) // 10
    truths = [file.parent.name == "spam" for file in files[skip:]]
    at_once, late = (scores_at(size)[skip:] for size in (1, BATCH))
    false_alarms, caught, _ = roc_curve(truths, at_once, drop_intermediate=False)
    shares = roc_auc_score(truths, at_once), np.max(caught[false_alarms <= 0.01]), roc_auc_score(truths, late)
    return Figures(*(100 * (1 - share) for share in shares))


def main():
    require_data()
    with tempfile.TemporaryDirectory() as directory:
        inputs = unpack(Path(directory))
        config = tomllib.loads(draft(read_sample(inputs, FileOptions(), []), "mail", None, None).text)
        files = in_order(inputs, config)
        found = {"streamnb": measure(lambda size: streamnb(config, files, size), files), "Target, at most": TARGET}
        if shutil.which("bogofilter"):
            found["bogofilter"] = measure(lambda size: bogofilter(files, size), files)
        else:
            print("bogofilter is not installed, and so is left out")
    header = ["", "1 − AUC", "Spam missed at 1% false alarms", f"1 − AUC, labels in batches of {BATCH}"]
    rows = [[name, f"{area:.3f}%", f"{missed:.1f}%", f"{late:.2f}%"] for name, (area, missed, late) in found.items()]
    print_table(f"{len(files):,} raw messages, none refused", header, rows)
    if any(figure > target for figure, target in zip(found["streamnb"], TARGET)):
        raise SystemExit("a target is missed")


if __name__ == "__main__":
    main()
