"""A client of the console's routes."""

from urllib.parse import quote


def read(worker, path):
    """It asks again while the worker says that it is too early."""
    code, answer = worker.until(lambda: (found := worker.request("GET", path))[0] != 503 and found, path)
    assert code == 200, answer
    return answer


def event(worker, key):
    return read(worker, f"/v1/events/{quote(key, safe='')}")


def every(worker, path):
    """The items of all a list's pages."""
    items = []
    while path:
        page = read(worker, path)
        items += page["items"]
        path = page["next"]
    return items


def ids(worker, path):
    return [item["id"] for item in every(worker, path)]


def outcome(worker, action):
    return worker.until(lambda: (receipt := read(worker, action["href"]))["done"] and receipt, "the labels")


def label(worker, **request):
    """In two steps, if it is for many. Returns the action's receipt."""
    if "keys" not in request:
        request["confirm"] = worker.post("/v1/labels", request | {"dry_run": True})["confirm"]
    return outcome(worker, worker.post("/v1/labels", request, 202))


def undo(worker, receipt, **request):
    action = worker.post(f"/v1/labels/{receipt['action']}/undo", request, 202)
    return action | outcome(worker, action)
