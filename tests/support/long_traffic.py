"""`Traffic` for millions of records: it keeps two bytes of each event, by the number in its id."""

from collections import Counter

from tests.support.plant import START
from tests.support.traffic import Feedback, Traffic

CLASSES = [None, "good", "bad", "scrap"]  # only the console gives the last
_REACH = 2000  # feedback is on one of the last events: between so many and twice that


def number_of(event):
    return int(event["id"][1:])


class LongTraffic(Traffic):
    """For one thread at a time, but for `note_label`.

    A label that overtakes another in some other partition may rightly lose to it. So an event that came with its
    label gets feedback only once it is known to have been read.
    """

    def __init__(self, seed=0):
        super().__init__(seed)
        self.asked = bytearray(1)  # how many predictions each event must get
        self.labels = bytearray(1)  # each one's final label, as its place in `CLASSES`
        self.read_up_to = 0  # the number of an event
        self.gives_feedback = True

    def event(self):
        self.asked.append(0)
        self.labels.append(0)
        return super().event()

    def question(self, **fields):
        """An event with no label, which no feedback of `records` will be on."""
        event = self.event() | fields
        self.asked[-1] = 1
        return event

    def example(self, **fields):
        """Likewise with a label."""
        event = self.event() | fields
        return event | {"label": self.note_label(event, self._label(event))}

    def note_label(self, event, label):
        self.labels[number_of(event)] = CLASSES.index(label)
        return label

    def forget_events(self):
        """They will get no more feedback."""
        self._events.clear()

    def classes(self):
        return +Counter({name: self.labels.count(place) for place, name in enumerate(CLASSES) if name})

    def _record(self):
        kind = self._random.random()
        if kind < 0.002:
            self.bad += 1
            return b"{broken %d" % self.bad
        if kind < 0.15 and (event := self._event_for_feedback()):
            if kind < 0.005:
                self.note_label(event, None)
                return Feedback(event, retract=True)
            known = CLASSES[self.labels[number_of(event)]]
            return Feedback(event, label=self.note_label(event, known if known and kind > 0.03 else self._label(event)))
        event = self.example() if 0.15 <= kind < 0.2 else self.question()
        self._events.append(event)
        if len(self._events) > 2 * _REACH:
            del self._events[:_REACH]
        return event

    def _event_for_feedback(self):
        if not (self._events and self.gives_feedback):
            return None
        event = self._random.choice(self._events)
        return None if "label" in event and number_of(event) > self.read_up_to else event


class TwoStations(LongTraffic):
    """With a second number, so that the default model has every one of its channels. Some events bring it later.

    Its events are too far apart in time to be a flood.
    """

    def event(self):
        event = super().event()
        heat = round(event["size"] + self._random.gauss(50, 1), 2)
        return event | {"heat": heat, "at": START + 10 * self.count, "machine": f"s{self.count % 4}", "runs": 1}

    def records(self, count):
        records = []
        for record in super().records(count):
            if type(record) is dict and "label" not in record and self._random.random() < 0.2:
                self.asked[number_of(record)] += 1
                records += [record | {"heat": None}, {name: record[name] for name in ("id", "at", "heat")}]
            else:
                records.append(record)
        return records
