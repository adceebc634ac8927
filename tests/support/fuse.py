"""Failures at chosen steps, and workers that take turns in a repeatable order."""

import threading

_TURN_SECONDS = 300
_MOST_TURNS = 100_000


class Killed(BaseException):
    """The process is gone, and tells nobody."""


class Frozen(BaseException):
    """The process stops for so long that its group drops it, and then goes on as if nothing had happened."""


class Fuse:
    """Counts steps, and fails the chosen ones. Only a kill can strike a step that is not the broker's."""

    def __init__(self, failing=(), failure=Killed):
        self._failing = set(failing)
        self._failure = failure
        self.steps = []

    def step(self, name):
        self.steps.append(name)
        if len(self.steps) in self._failing and (self._failure is Killed or "broker" in name):
            raise self._failure(name)

    def around(self, name, function):
        def guarded(*arguments, **options):
            self.step(f"before {name}")
            result = function(*arguments, **options)
            self.step(f"after {name}")
            return result

        return guarded


class Turns:
    """Runs functions in threads, but one at a time, so that a seed decides how they interleave."""

    def __init__(self, random):
        self._random = random
        self._batons = {}  # by thread
        self._errors = []
        self.count = 0

    def run(self, functions):
        threads = [threading.Thread(target=self._take_part, args=[each], daemon=True) for each in functions]
        self._batons = {thread: threading.Semaphore(0) for thread in threads}
        for thread in threads:
            thread.start()
        self._hand_over()
        for thread in threads:
            thread.join()
        if self._errors:
            raise self._errors[0]

    def pause(self):
        """Lets any thread go next. Outside `run`, it only counts."""
        self.count += 1
        assert self.count < _MOST_TURNS and not self._errors, "the workers do not come to an end"
        if len(self._batons) > 1:
            self._hand_over()
            self._wait()

    def _take_part(self, function):
        try:
            self._wait()
            function()
        except BaseException as error:
            self._errors.append(error)
        finally:
            del self._batons[threading.current_thread()]
            self._hand_over()

    def _hand_over(self):
        if self._batons:
            self._random.choice(list(self._batons.values())).release()

    def _wait(self):
        assert self._batons[threading.current_thread()].acquire(timeout=_TURN_SECONDS)
