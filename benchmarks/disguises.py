"""Spam in disguise, and what seeing through it costs. It exits 1 if a target is missed.

The streams are public data. The disguises are simulated. Each function gives a list of `Result`.
"""

import random
import time
from statistics import mean, median
from string import ascii_lowercase

from benchmarks.mishaps import predictions, taught
from benchmarks.reporting import print_table
from benchmarks.scenarios import THRESHOLD, Result, evaluated
from benchmarks.streams import STREAMS, require_data

ALERT = {"class": "spam", "threshold": THRESHOLD}
MOST_FALSE_ALARMS = 0.005


def disguises(ham):
    """By title: the least recall that is wanted, if any, and how a text is changed."""
    words = [word for text in ham for word in text.split()]

    def padded(before, after):
        return lambda text, rng: " ".join([*rng.sample(words, before), text, *rng.sample(words, after)])

    def mixed(text, rng):
        own = text.split()
        for word in rng.sample(words, 20):
            own.insert(rng.randint(0, len(own)), word)
        return " ".join(own)

    def spelled(gaps, between=" "):
        def spell(word, rng):
            return "".join(letter + rng.choice(gaps) for letter in word[:-1]) + word[-1]

        return lambda text, rng: between.join(spell(word, rng) for word in text.split())

    def in_pairs(text, rng):
        return " ".join(word[i : i + 2] for word in text.split() for i in range(0, len(word), 2))

    def broken(text, rng):
        return " ".join(f"{word[:2]}.{word[2:]}" if len(word) > 3 else word for word in text.split())

    def written_in(alphabet):
        return lambda text, rng: text.lower().translate(str.maketrans(ascii_lowercase, alphabet))

    return {
        "Not at all": (0.90, lambda text, rng: text),
        "20 ordinary words after": (0.85, padded(0, 20)),
        "20 before": (0.85, padded(20, 0)),
        "50 on each side": (0.82, padded(50, 50)),
        "200 on each side": (None, padded(200, 200)),
        "Two real messages on each side": (
            0.82,
            lambda text, rng: " ".join([*rng.sample(ham, 2), text, *rng.sample(ham, 2)]),
        ),
        "20 mixed in": (0.60, mixed),
        "Underscores for spaces": (0.88, lambda text, rng: text.replace(" ", "_")),
        "No spaces": (0.88, lambda text, rng: text.replace(" ", "")),
        "Letter by letter": (0.88, lambda text, rng: " ".join(text)),
        "Letter by letter, with no wider gap between words": (0.88, spelled([" "])),
        "With dots between letters": (0.88, spelled(["."])),
        "With any of . - _ * · between letters": (0.88, spelled(".-_*·")),
        "With one to three spaces between letters": (0.88, spelled([" ", "  ", "   "])),
        "With a star between letters": (0.88, spelled("★")),
        "Two letters at a time": (None, in_pairs),
        "With a dot in each longer word": (None, broken),
        "Small capitals": (0.88, written_in("ᴀʙᴄᴅᴇғɢʜɪᴊᴋʟᴍɴᴏᴘǫʀsᴛᴜᴠᴡxʏᴢ")),
        "Letters in black squares": (0.88, written_in("".join(map(chr, range(0x1F170, 0x1F18A))))),
        "Greek and Cyrillic look-alikes": (None, written_in("αbсdєfgнιjкlмησρqяѕтυνωχуz")),
        "Letter by letter, with 20 words after": (0.82, lambda text, rng: " ".join(padded(0, 20)(text, rng))),
    }


def _flagged(run, events):
    return mean(each["probabilities"]["spam"] >= THRESHOLD for each in predictions(run, events))


def in_disguise():
    """Learn the first 4,000 SMS. The rest are altered, spam and ham alike."""
    events = STREAMS["sms-spam"].events()
    run = taught(STREAMS["sms-spam"].config(events), events[:4000], alert=ALERT)
    results = []
    for title, (target, change) in disguises(
        [each["text"] for each in events[:4000] if each["label"] == "ham"]
    ).items():
        rng = random.Random(0)
        spam, ham = (
            _flagged(run, [{"text": change(each["text"], rng)} for each in events[4000:] if each["label"] == label])
            for label in ("spam", "ham")
        )
        results.append(Result(f"{title}: recall", spam, at_least=target))
        results.append(Result(f"{title}: false alarms", ham, at_most=MOST_FALSE_ALARMS))
    return results


def quoting():
    """Learn two thirds of SpamAssassin, shuffled. The other ham of over 300 words gets some of a spam in its middle."""
    events = [each | {"body": each["body"] or ""} for each in STREAMS["spamassassin"].events()]
    rng = random.Random(0)
    rng.shuffle(events)
    config, rest = STREAMS["spamassassin"].config(events), events[4000:]
    letters = [each for each in rest if each["label"] == "ham" and len(each["body"].split()) > 300]
    spam = [words for each in rest if each["label"] == "spam" and len(words := each["body"].split()) >= 100]
    runs = {"with passages": taught(config, events[:4000], alert=ALERT), "without": taught(config, events[:4000])}
    results = []
    for length in 0, 30, 100:
        quotes = []
        for letter in letters:
            own = letter["body"].split()
            own[len(own) // 2 : len(own) // 2] = rng.choice(spam)[:length]
            quotes.append(letter | {"body": " ".join(own)})
        for title, run in runs.items():
            results.append(Result(f"{length} words quoted, {title}: false alarms", _flagged(run, quotes)))
    padded = [
        each | {"body": f"{each['body']} {rng.choice(letters)['body']}"} for each in rest if each["label"] == "spam"
    ]
    return results + [
        Result(f"Spam with such a ham after it, {title}: recall", _flagged(run, padded)) for title, run in runs.items()
    ]


def undisguised():
    """Test-then-train on streams as they are."""
    results = []
    for name in "sms-spam", "youtube-spam", "spamassassin":
        events = STREAMS[name].events()
        for delay in 0, 100:
            plain, alerting = (
                evaluated(STREAMS[name].config(events) | tables, events, skip=0.1, delay=delay).figures["log_loss"]
                for tables in ({}, {"alert": ALERT})
            )
            results.append(Result(f"{name}, labels {delay} late: log loss", plain))
            results.append(Result("The same with an alert, ÷ that", alerting / plain, at_most=1.03))
    return results


def growth():
    """CPU per character of a text of 64,000 characters, ÷ that of one of 32,000."""
    events = STREAMS["sms-spam"].events()
    run = taught(STREAMS["sms-spam"].config(events), events, alert=ALERT)
    plain = " ".join(each["text"] for each in events)

    def cost(text):
        start = time.process_time()
        run.feed([{"text": text}] * (256_000 // len(text)))
        return time.process_time() - start

    texts = {"Plain": plain, "Letter by letter": " ".join(plain), "With no spaces": plain.replace(" ", "")}
    return [
        Result(title, median(cost(text[:64_000]) / cost(text[:32_000]) for _ in range(5)), at_most=1.25)
        for title, text in texts.items()
    ]


def main():
    require_data()
    missed = False
    for measure in in_disguise, quoting, undisguised, growth:
        results = measure()
        rows = [[each.title, f"{each.value:.4f}", each.target + " MISSED" * each.is_missed] for each in results]
        print_table(measure.__doc__, ["", "Measured", "Target"], rows)
        missed |= any(each.is_missed for each in results)
    raise SystemExit(missed)


if __name__ == "__main__":
    main()
