"""A webhook that keeps what it is sent, and ways to move a world's records back in time."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from oceanload.operate.events.watch import watch_once
from support.processes import PATIENCE_SECONDS
from support.web import Request, Response, web_server

TABLE = "CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT, at DATETIME); INSERT INTO t VALUES (1, 'a', '2024-03-01');"
SECRET_PATH = "/services/T000/s3cr3tt0ken"


class Webhook:
    def __init__(self) -> None:
        self.requests: list[Request] = []
        self.taken: list[dict] = []
        self.statuses: list[int] = []
        """For the next requests, before it goes back to 200."""

    def answer(self, request: Request) -> Response:
        self.requests.append(request)
        if self.statuses:
            return Response(self.statuses.pop(0), f"no route for {request.path}", {"Location": "/elsewhere"})
        self.taken.append(json.loads(request.body))
        return Response(200, "ok")

    @property
    def events(self) -> list[str]:
        return [body["event"] for body in self.taken]


@contextmanager
def webhook(world) -> Iterator[Webhook]:
    """The world's connection `hook`."""
    hook = Webhook()
    with web_server(hook.answer) as address:
        world.put("connections", name="hook", url=f"http://{address}{SECRET_PATH}")
        yield hook


def rule(world, events, action="webhook", name="r", target="hook", **cells) -> None:
    world.put("event_actions", name=name, events=events, action=action, target=target, **cells)


def watch(world) -> dict[str, int]:
    return watch_once(world.services, world.services.catalog(), PATIENCE_SECONDS)
