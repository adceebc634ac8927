"""Parts that come in pieces, and verdicts on whole lots.

    python -m benchmarks.pieces [LOTS]

AI4I is public data. Its stations, lots and delays are simulated.
"""

import random
import resource
import sys
import time
from statistics import mean

from benchmarks.mishaps import taught
from benchmarks.reporting import print_table
from benchmarks.scenarios import Result, evaluated
from benchmarks.streams import STREAMS, require_data
from tests.support.pipelines import Driven

STATIONS = (
    ("type", "air_temperature_k", "process_temperature_k"),
    ("rotational_speed_rpm", "torque_nm"),
    ("tool_wear_min",),
)
PARTS_BETWEEN_STATIONS = 20
DELAY = 300
LOTS = {"lot": "lot", "lot_verdict": "all"}


def at_stations(events, labeled_at):
    """Each part as three records, among those of other parts. Its label is in those of the stations `labeled_at`."""
    timed = []
    for number, event in enumerate(events):
        for station, names in enumerate(STATIONS):
            names = ["id", *names, *["label"] * (station in labeled_at)]
            timed.append((number + station * PARTS_BETWEEN_STATIONS, {name: event[name] for name in names}))
    return [record for _, record in sorted(timed, key=lambda each: each[0])]


def stations():
    """Each figure is the log loss of the parts' last predictions ÷ that of whole rows whose labels are as late."""
    events = STREAMS["ai4i2020"].events()
    config = STREAMS["ai4i2020"].config(events) | {"feedback": {}}
    whole = {delay: evaluated(config, events, delay=delay).figures["log_loss"] for delay in (0, DELAY)}
    results = []
    for title, labeled_at, delay, target in [
        (f"Labels {DELAY} parts late", [2], DELAY, 1.05),
        ("The label comes with the last piece", [2], 0, 1.05),
        ("The label comes with the first piece", [0], 0, None),
    ]:
        figures = evaluated(config, at_stations(events, labeled_at), delay=delay).figures
        assert figures["events"] == len(events)
        results.append(Result(title, figures["log_loss"] / whole[delay], at_most=target))
    return results


def a_condemned_lot():
    """Learn 6,000 of AI4I shuffled. Then good parts are called failures by one verdict, which is retracted."""
    rng = random.Random(0)
    events = STREAMS["ai4i2020"].events()
    rng.shuffle(events)
    config = STREAMS["ai4i2020"].config(events)
    good = next(each for each in events[6000:] if each["label"] == "ok" and abs(each["torque_nm"] - 40) < 2)
    varied = "rotational_speed_rpm", "torque_nm", "tool_wear_min"
    alike = [good | {name: good[name] * rng.gauss(1, 0.02) for name in varied} for _ in range(300)]
    results = []
    for title, before, after in ("No lot", 0, 0), ("300 like parts", 300, 0), ("The same, after their verdict", 0, 300):
        run = taught(config, events[:6000], feedback=LOTS)
        parts = [part | {"id": f"part-{number}", "lot": "A", "label": None} for number, part in enumerate(alike)]
        for step, records in [
            ("labeled", [*parts[:before], {"lot": "A", "label": "failure"}, *parts[:after]]),
            ("retracted", [{"lot": "A", "retract": True}]),
        ]:
            run.feed(records)
            answers = run.feed([event | {"label": None} for event in events[6000:]], batch=2048)
            flags = [(each["probabilities"]["failure"] >= 0.5, e["label"]) for each, e in zip(answers, events[6000:])]
            recall, false_alarms = (mean(flag for flag, label in flags if label == name) for name in ("failure", "ok"))
            results.append(Result(f"{title}, {step}: recall", recall, at_least=0.5))
            results.append(Result(f"{title}, {step}: false alarms", false_alarms, at_most=0.03))
    return results


def many_lots(count):
    """Each part is of a new lot, and one lot in ten gets a verdict. The ledger's window is a fiftieth of them."""

    def feed(run, start, stop, has_verdicts):
        for first in range(start, stop, 2000):
            records = [b'{"id":%d,"lot":%d,"size":%d}' % (n, n, n % 7) for n in range(first, first + 2000)]
            about = b"lot" if has_verdicts else b"id"
            records += [b'{"%b":%d,"label":"%d"}' % (about, n, n % 3) for n in range(first, first + 2000, 10)]
            run.feed_unread(records)

    seconds, memory = [], []
    for has_verdicts, stop in (False, count // 10), (True, count):
        run = Driven({"size": "number"}, feedback={"window": count // 50} | (LOTS if has_verdicts else {}))
        feed(run, 0, 2000, has_verdicts)
        began = time.process_time()
        for start in (2000, stop // 2):
            feed(run, start, stop // 2 if start == 2000 else stop, has_verdicts)
            memory.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        seconds.append((time.process_time() - began) / (stop - 2000))
    return [
        Result(f"Peak memory after {count:,} lots ÷ that after half of them", memory[-1] / memory[-2], at_most=1.02),
        Result("CPU time ÷ that with the same labels by id, and no `lot`", seconds[1] / seconds[0]),
    ]


def main():
    require_data()
    lots = int(sys.argv[1]) if len(sys.argv) > 1 else 300_000
    missed = []
    for title, scenario in {
        "Many lots": lambda: many_lots(lots),  # first, since it measures the process's peak
        "AI4I at three stations": stations,
        "A verdict on a lot that the model thought good": a_condemned_lot,
    }.items():
        results = scenario()
        print_table(title, ["", "Result", "Target"], [[r.title, f"{r.value:.3f}", r.target] for r in results])
        missed += [result.title for result in results if result.is_missed]
    if missed:
        raise SystemExit(f"missed: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
