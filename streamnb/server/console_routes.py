"""The console's routes. They are there wherever the status page is, if the config has `[feedback]`."""

from collections.abc import Callable
from functools import partial
from urllib.parse import urlencode

import orjson

from streamnb.errors import EventError
from streamnb.server.access import Refusal
from streamnb.server.console import event, lists, targets
from streamnb.server.console.desk import Desk
from streamnb.server.console.labeling import Conflict, Labeler, Plan
from streamnb.server.console.requests import Filters, Labels, Undo, read_body
from streamnb.server.routes import ApiRoute, Route
from streamnb.state.case_lists import END, Listing

_FILTERS = "limit", "before", "since", "until", "q", "labeled", "label", "where"
_MOST_KEYS = 100


class ConsoleRoute(ApiRoute):
    @property
    def desk(self) -> Desk:
        assert self.site.console
        return self.site.console[0]

    @property
    def labeler(self) -> Labeler:
        assert self.site.console
        return self.site.console[1]

    def refusal(self) -> Refusal | None:
        missing = Refusal(404, "no_feedback", "this route needs a [feedback] table in the config, even an empty one")
        return super().refusal() or (None if self.site.console else missing)

    async def read(self, work: Callable[[], object]) -> bytes:
        return await self.desk.do(lambda: orjson.dumps(work()))

    async def carry_out(self, make_plan: Callable[[], Plan]) -> bytes:
        answer, action, records = await self.desk.do(make_plan)
        self.success = 202 if "action" in answer else 200
        if action and records:
            try:
                await self.api.submit_records(records)
            except Exception:
                self.labeler.forget(action)
                raise
        return orjson.dumps(answer)


class Paged(ConsoleRoute):
    repeatable = ("where",)

    def limit(self) -> int:
        return self.whole_number("limit", 1, lists.MOST_ITEMS) or 100

    def before(self) -> int | None:
        return self.whole_number("before", 0, END)

    def next_path(self, page: lists.Page) -> str | None:
        if page.before is None:
            return None
        return f"{self.template}?{urlencode({**self.query, 'before': page.before}, doseq=True)}"

    def envelope(self, page: lists.Page) -> bytes:
        return orjson.dumps({"items": page.items, "next": self.next_path(page), "total": page.total})

    async def page(self, listing: Listing) -> lists.Page:
        texts = {name: self.text(name) or None for name in ("since", "until", "q", "label", "episode", "fold")}
        labeled = self.flag("labeled") if "labeled" in self.query else None
        wanted = Filters(**texts, labeled=labeled, where=self.texts("where")).read(listing in ("review", "folds"))
        return await self.desk.do(
            partial(lists.page, self.desk, listing, wanted, self.before(), self.limit(), self.flag("reasons"))
        )


class Alerts(Paged):
    parameters = *_FILTERS, "episode", "reasons"

    async def work(self, body: bytes) -> bytes:
        return self.envelope(await self.page("alerts"))


class Episodes(Paged):
    parameters = _FILTERS

    async def work(self, body: bytes) -> bytes:
        return self.envelope(await self.page("episodes"))


class Review(Paged):
    parameters = *_FILTERS, "folded", "fold", "reasons"

    def refusal(self) -> Refusal | None:
        """With no `[feedback]` the queue is simply empty."""
        return ApiRoute.refusal(self)

    async def work(self, body: bytes) -> bytes:
        page = lists.Page([], None, 0)
        if self.site.console:
            page = await self.page("folds" if self.flag("folded") and not self.text("fold") else "review")
        if path := self.next_path(page):
            self.response.headers["Link"] = f'<{path}>; rel="next"'
        if page.total is not None:
            self.response.headers["X-Total-Count"] = str(page.total)
        return orjson.dumps(page.items)


class FailedLabels(Paged):
    parameters = "limit", "before"

    async def work(self, body: bytes) -> bytes:
        return self.envelope(await self.desk.do(partial(lists.failures, self.desk, self.before(), self.limit())))


class Overview(ConsoleRoute):
    async def work(self, body: bytes) -> bytes:
        return await self.read(partial(lists.overview, self.desk, self.site.access.sessions is not None))


class OneEvent(ConsoleRoute):
    async def work(self, body: bytes) -> bytes:
        return await self.read(partial(event.look_up, self.desk, self.path_id()))


class Labeling(ConsoleRoute):
    methods = "GET", "HEAD", "POST"
    parameters = repeatable = ("key",)

    async def work(self, body: bytes) -> bytes:
        if self.request.method != "POST":
            if len(names := self.texts("key")) > _MOST_KEYS:
                raise EventError("bad_parameter", f"key may be given at most {_MOST_KEYS} times")
            return await self.read(lambda: {"items": targets.present_labels(self.desk, names)})
        try:
            return await self.carry_out(lambda: self.labeler.plan(read_body(body, Labels)))
        except Conflict as error:
            self.success = 409
            return orjson.dumps({"reason": error.reason, "message": error.message, "conflicts": error.conflicts})


class Receipt(ConsoleRoute):
    async def work(self, body: bytes) -> bytes:
        return await self.read(partial(self.labeler.receipt, self.path_id()))


class Undoing(ConsoleRoute):
    methods = ("POST",)

    async def work(self, body: bytes) -> bytes:
        by = read_body(body or b"{}", Undo).by
        return await self.carry_out(partial(self.labeler.plan_undo, self.path_id(), by))


CONSOLE_ROUTES: dict[str, type[Route]] = {
    "/v1/console": Overview,
    "/v1/alerts": Alerts,
    "/v1/episodes": Episodes,
    "/v1/review": Review,
    "/v1/events/{id}": OneEvent,
    "/v1/labels": Labeling,
    "/v1/labels/failed": FailedLabels,
    "/v1/labels/{action}/undo": Undoing,
    "/v1/labels/{action}": Receipt,
}
