import msgspec
import pytest

from bench import report
from bench.__main__ import main
from bench.results import Results
from bench.serving.clients import Fate, judge
from bench.serving.engines import Token
from bench.serving.kubelet import command_line
from bench.serving.tables import tables

DONE = b"data: [DONE]\n\n"


def stream(tokens, prefill="1", decode="1"):
    return b"data: %b\n\n" % msgspec.json.encode(Token(prefill, decode, "pod")) * tokens


@pytest.mark.parametrize(
    ("status", "body", "fate"),
    [
        (200, stream(5) + DONE, Fate.WHOLE),
        (200, stream(4) + DONE, Fate.CUT),
        (200, stream(5)[:-9], Fate.CUT),
        (200, stream(4) + b'data: {"error": "gone"}\n\n' + DONE, Fate.CUT),
        (200, DONE, Fate.FAILED),
        (503, b'{"error": "no workers"}', Fate.FAILED),
        (0, b"", Fate.FAILED),
    ],
)
def test_only_a_stream_with_every_token_is_whole(status, body, fate):
    assert judge(status, body, wanted=5)[:2] == (fate, False)


def test_a_pair_of_two_versions_is_mixed_even_if_its_stream_is_cut():
    assert judge(200, stream(1, decode="2"), wanted=5)[:2] == (Fate.CUT, True)


def test_a_command_line_is_expanded_as_a_kubelet_does():
    env = [
        {"name": "REVISION", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['revision']"}}},
        {"name": "SELECTOR", "value": "revision=$(REVISION),$(LATER)"},
        {"name": "LATER", "value": "late"},
    ]
    container = {"command": ["run"], "args": ["$(SELECTOR)", "$(UNKNOWN)"], "env": env}
    pod = {
        "metadata": {"name": "a", "namespace": "b", "labels": {"revision": "7"}},
        "spec": {"containers": [container]},
    }
    assert command_line(pod) == ["run", "revision=7,$(LATER)", "$(UNKNOWN)"]


def run(setup, change="recreate", **counts):
    return {f"{setup}/{change}/{name}": value for name, value in ({"sent": 4000} | counts).items()}


def columns(*runs, peer=()):
    [table] = tables(Results({"serving": list(runs), "serving-peer": list(peer)}))
    return {heading: cells for heading, *cells in table.columns}


def test_one_lost_request_in_one_run_of_three_is_a_miss():
    found = columns(run("smg"), run("smg", failed=1), run("smg"))
    assert (found["Sent"], found["Result"]) == (["12,000", "12,000"], ["miss", "miss"])


@pytest.mark.parametrize(("setup", "verdict"), [("smg", "pass"), ("matched", "miss")])
def test_a_mixed_pair_is_a_miss_only_under_matching(setup, verdict):
    assert columns(run(setup, sent=10_000, mixed=1))["Result"] == [verdict, verdict]


def test_a_change_that_never_ends_is_a_miss_though_it_loses_nothing():
    found = columns(run("smg", sent=10_000, stuck=1))
    assert (found["Sent"][0], found["Result"]) == ("10,000 (stuck)", ["miss", "miss"])


def test_too_few_requests_do_not_pass():
    assert columns(run("smg"))["Result"][-1] == "too few"


def test_matching_stands_beside_the_peer_with_the_same_router():
    found = columns(
        run("matched") | run("matched", "drain-webhook"),
        peer=[run("smg", cut=1) | run("sglang-router", cut=7)],
    )
    assert found["Peer: cut"] == ["7", "", "7"]


def test_the_report_has_no_peer_columns_without_a_peer():
    text = report.markdown(Results({"serving": [run("smg")]}))
    assert "| 4,000 " in text and "Peer" not in text


def test_publishing_serving_alone_keeps_the_other_figures(tmp_path):
    others = "<!-- fleet -->\nFleet's\n<!-- end of fleet -->\n"
    page = tmp_path / "performance.md"
    page.write_text(f"<!-- serving -->\nstale\n<!-- end of serving -->\n{others}")
    report.publish(Results({"serving": [run("smg")]}), page)
    text = page.read_text()
    assert "| 4,000 " in text and "stale" not in text and text.endswith(others)


@pytest.mark.parametrize("arguments", [["--rate=501"], ["--rate=0"], ["--change=reboot"], ["serving-peer"]])
def test_a_run_that_cannot_be_made_is_refused_at_once(arguments):
    with pytest.raises(SystemExit, match="2"):
        main(["serving", *arguments])
