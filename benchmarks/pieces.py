"""Parts that come in pieces, and verdicts on whole lots.

    python -m benchmarks.pieces

AI4I is public data. Its stations, lots and delays are simulated.
"""

from benchmarks.reporting import print_table
from benchmarks.scenarios import Result, evaluated
from benchmarks.streams import STREAMS, require_data

STATIONS = (
    ("type", "air_temperature_k", "process_temperature_k"),
    ("rotational_speed_rpm", "torque_nm"),
    ("tool_wear_min",),
)
PARTS_BETWEEN_STATIONS = 20
DELAY = 300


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


def main():
    require_data()
    missed = []
    for title, scenario in {"AI4I at three stations": stations}.items():
        results = scenario()
        print_table(title, ["", "Result", "Target"], [[r.title, f"{r.value:.3f}", r.target] for r in results])
        missed += [result.title for result in results if result.is_missed]
    if missed:
        raise SystemExit(f"missed: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
