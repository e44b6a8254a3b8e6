"""Merging and following the logs of many containers."""

from datetime import UTC, datetime

import anyio
import msgspec
import pytest

from understudy import logs
from understudy.controllers.api.core import Pod
from understudy.runtime import errors

RUNNING, ENDED = {"running": {}}, {"terminated": {}}


def pod(name, *containers, state=RUNNING, restarts=0):
    names = [{"name": each} for each in containers or ["main"]]
    statuses = [each | {"state": state, "restartCount": restarts} for each in names]
    metadata = {"name": name, "uid": name}
    document = {
        "metadata": metadata,
        "spec": {"containers": names},
        "status": {"containerStatuses": statuses},
    }
    return msgspec.convert(document, Pod)


def at(second, text):
    return f"2030-01-01T00:00:{second:012.9f}Z {text}"


class Nodes:
    """Each request gets all the lines that there are, and then the stream ends."""

    def __init__(self, choice=None, **lines):
        self.lines, self.requests, self.shown, self.warnings = lines, [], [], []
        self.reader = logs.Reader(self.serve, choice or logs.Choice(), self.show, self.warnings.append)

    async def serve(self, namespace, name, **options):
        self.requests.append((name, options))
        for line in self.lines[name]:
            if isinstance(line, Exception):
                raise line
            yield line

    def show(self, line):
        self.shown.append(logs.shown(line, with_time=False))


async def test_lines_are_merged_by_time_whatever_a_nodes_zone():
    nodes = Nodes(a=[at(1, "a1"), "50%", at(3, "")], b=["2030-01-01T09:00:02.5+09:00 b2"])
    assert await nodes.reader.merge([pod("a"), pod("b", "x", "y"), pod("c", state={"waiting": {}})])
    assert nodes.shown == ["[a] a1", "[a] 50%", "[b/x] b2", "[b/y] b2", "[a] "]


async def test_a_log_that_cannot_be_read_is_named_and_the_others_are_shown():
    nodes = Nodes(a=[errors.Unreachable("no route")], b=[at(1, "fine")])
    assert not await nodes.reader.merge([pod("a"), pod("b")])
    assert (nodes.shown, nodes.warnings) == (["[b] fine"], ["a: no route"])


async def test_following_shows_each_line_once_across_broken_streams_restarts_and_new_pods(monkeypatch):
    monkeypatch.setattr(logs, "POLL_SECONDS", 0.001)
    nodes = Nodes(logs.Choice(tail=5), a=[at(1, "old"), at(1.5, "same"), at(1.5, "same")], b=[at(0, "done")])

    def story():
        nodes.lines["a"] += [at(1.5, "same"), at(2, "more"), errors.Unreachable("cut")]
        yield [pod("a")]
        yield errors.Unreachable("down")
        nodes.lines["a"] = [at(3, "restarted")]
        yield from [[pod("a", restarts=1), pod("b", state=ENDED)]] * 3
        scope.cancel()
        yield []

    async def find():
        if isinstance(found := next(steps), Exception):
            raise found
        return found

    steps = story()
    with anyio.CancelScope() as scope:
        await nodes.reader.follow([pod("a")], find)
    assert nodes.shown == ["[a] old", *["[a] same"] * 3, "[a] more", "[a] restarted", "[b] done"]
    assert nodes.warnings == ["a: cut", "new pods are not seen for now: down"]
    assert [options["tail_lines"] for name, options in nodes.requests if name == "b"] == [None]


@pytest.mark.parametrize(
    ("choice", "pods", "message"),
    [
        (logs.Choice(), [], "no such pods"),
        (logs.Choice("mian"), [pod("a")], "they have main"),
        (logs.Choice(previous=True), [pod("a")], "no container has restarted"),
        (logs.Choice(), [pod(f"p{each}") for each in range(501)], "at most 500"),
    ],
)
async def test_it_says_why_there_is_nothing_to_show(choice, pods, message):
    with pytest.raises(errors.SetupError, match=message):
        await Nodes(choice).reader.merge(pods)


def test_a_line_keeps_its_tabs_and_cannot_steer_the_terminal():
    line = logs.Line(datetime(2030, 1, 1, tzinfo=UTC), "a", "\x1b[1;36mINFO\x1b[0m\tü\x1b]0;title\x07")
    assert logs.shown(line, with_time=True) == "[a] 2030-01-01T00:00:00.000000Z INFO\tü\\x1b]0;title\\x07"
