"""A simulated person who labels events through the console's routes, while workers and brokers fail."""

from collections import Counter
from http.client import HTTPException
from urllib.parse import urlencode

from tests.support.commands import wait_for

_LABEL = "scrap"  # nobody else gives it, so the model's count of it is this person's alone
_NAME = "ann"
_CRATE = 20  # events
_TURNS_PER_CRATE = 5  # a search by field reads the whole ledger


class ConsoleUser:
    """A request that is refused or gets no answer is sent again, as "Try again" does. One that got a 202 never is.

    A request with no answer may still take effect, at any time. So each event gets one action and no more.
    """

    def __init__(self, stream, seconds):
        self.counts = Counter()
        self._stream = stream
        self._seconds = seconds  # for each action
        self._turns = 0

    def turn(self):
        """Gives a label, corrects one and takes one back. Now and then it labels a whole crate."""
        stream, traffic = self._stream, self._stream.traffic
        self._turns += 1
        crate = f"crate-{self._turns}"
        with stream.feeding:
            corrected, retracted, new = traffic.example(), traffic.example(), traffic.question()
            in_crate = [traffic.question(crate=crate) for _ in range(_CRATE) if self._turns % _TURNS_PER_CRATE == 1]
            # Under one key, since in a cluster a search reaches only one worker's events.
            answers = stream.ask([corrected, retracted, new, *in_crate], key=crate)
        wait_for(lambda: len(answers) == 1 + len(in_crate), "the console's events", self._seconds, pause=0.25)
        self._label_one(new, _LABEL, "labels")
        self._label_one(corrected, _LABEL, "corrections")
        self._label_one(retracted, None, "retractions")
        if in_crate:
            self._on_any_worker(lambda worker: self._label_crate(worker, crate, in_crate), f"the labels of {crate}")
            for event in in_crate:
                traffic.note_label(event, _LABEL)
            self.counts.update({"requests in bulk": 1, "labels in bulk": len(in_crate)})

    def _label_one(self, event, label, kind):
        body = {"keys": [event["id"]], "label": label, "by": _NAME, "seen": {event["id"]: event.get("label")}}
        self._on_any_worker(lambda worker: self._request(worker, "POST", "/v1/labels", body), f"a label of {body}")
        self._stream.traffic.note_label(event, label)
        self.counts[kind] += 1

    def _label_crate(self, worker, crate, events):
        """Whether all their labels have been taken. Those of a request with no answer count once they can be seen."""
        body = {"where": [f"crate={crate}"], "label": _LABEL, "by": _NAME}
        counted = self._request(worker, "POST", "/v1/labels", body | {"dry_run": True})
        if counted and counted["count"]:
            action = self._request(worker, "POST", "/v1/labels", body | {"confirm": counted["confirm"]})
            return action and action["count"] == len(events)
        present = self._request(worker, "GET", f"/v1/labels?{urlencode([('key', each['id']) for each in events])}")
        return present and [each["label"] for each in present["items"]] == [_LABEL] * len(events)

    def _on_any_worker(self, attempt, what):
        wait_for(lambda: any(map(attempt, list(self._stream.workers))), what, self._seconds, pause=1)

    def _request(self, worker, method, path, body=None):
        """None if it is to be tried again, or at another worker."""
        try:
            code, answer = worker.request(method, path, body)
        except ConnectionRefusedError:
            return None
        except (OSError, HTTPException):
            self.counts["requests in doubt"] += 1
            return None
        if code in (200, 202):
            return answer
        is_elsewhere = code == 404 and self._stream.is_cluster
        assert code == 503 or is_elsewhere or answer["reason"] == "changed", f"{code} for {body or path}: {answer}"
        self.counts["requests in doubt"] += answer["reason"] == "not_stored"
        return None
