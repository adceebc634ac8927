"""Episodes: the pages that a fault raises, against one for each alert. Both come from `evaluate`."""

import numpy as np
import orjson

from benchmarks.reporting import print_table, short
from benchmarks.streams import Stream, require_data
from streamnb.evaluation.faults import NO_EPISODE, Timeline, episode_figures, paging
from streamnb.evaluation.replay import evaluate
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.records import Batch, Record

FAULTS = {"skab": "anomaly", "tennessee-runs": "fault", "occupancy": "occupied"}  # each stream's class to alert on
THRESHOLD = 0.5
DELAY = 300
SKIP = 0.1


def measured(name, **tables):
    """Return the figures with a page for each alert, and with `[episodes]`."""
    stream = Stream(name)
    events = stream.events()
    tables |= {"alert": {"class": FAULTS[name], "threshold": THRESHOLD}, "episodes": {}}
    batch = Batch.of([Record(name, -1, line, 0, None, orjson.dumps(each), ()) for line, each in enumerate(events, 1)])
    evaluation = evaluate(PipelineSettings.read(stream.config(events) | tables), [batch], delay=DELAY, skip=SKIP)
    alerts = evaluation.decided.alerts
    each_alone = np.where(alerts, np.arange(len(alerts)), NO_EPISODE)
    timeline = Timeline(evaluation.decided.truths, alerts, each_alone, np.zeros(len(alerts)), [None] * len(alerts))
    return episode_figures(paging(timeline, int(SKIP * len(alerts)))), evaluation.figures["episodes"]


def main():
    require_data()
    rows = []
    for name in FAULTS:
        alerts, episodes = measured(name)
        both = [f"{short(alerts[key])}; {short(episodes[key])}" for key in ("pages_per_fault", "false_pages_per_1000")]
        caught = f"{alerts['caught']}; {episodes['caught']} of {episodes['faults']}"
        delays = f"{alerts['delay']:g}; {episodes['delay']:g}"
        rows.append([f"`{name}`", *both, caught, delays, episodes["sensor_pages"]])
    header = ["Stream", "Pages for each fault caught", "False pages in 1,000 events", "Faults caught", "Median delay"]
    print_table("A page for each alert; and with [episodes]", [*header, "Pages for a sensor"], rows)


if __name__ == "__main__":
    main()
