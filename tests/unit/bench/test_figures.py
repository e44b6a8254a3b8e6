from xml.etree import ElementTree

import pytest

from bench import drain, idle, report
from bench.__main__ import main
from bench.census import Census
from bench.results import Results
from bench.targets import tables


def fleet(**figures):
    return {"groups": 100, "pods": 900, **figures}


def verdicts(scenario, **runs):
    results = Results({name.replace("_", "-"): found for name, found in runs.items()})
    return {row.label: row.verdict for row in tables(results)[scenario]}


def test_the_median_run_is_judged_against_the_peers():
    ours = [fleet(create_seconds=seconds, create_cpu=7) for seconds in (15, 90, 16)]
    found = verdicts("fleet", fleet=ours, fleet_peer=[fleet(create_seconds=100, create_cpu=60)])
    assert (found["Create: time"], found["Create: CPU"]) == ("pass", "miss")


@pytest.mark.parametrize("peer", [[], [fleet(groups=1000, create_seconds=100)]])
def test_nothing_passes_against_an_absent_peer_or_one_of_another_size(peer):
    assert (
        verdicts("fleet", fleet=[fleet(create_seconds=1)], fleet_peer=peer)["Create: time"] == "not compared"
    )


def test_many_groups_are_judged_by_the_group():
    many = fleet(groups=1000, create_writes=25_000, create_cpu=27)
    found = verdicts("scale", fleet=[fleet(create_writes=2000, create_cpu=2)], scale=[many])
    assert (found["Create: writes a group"], found["Create: CPU a group"]) == ("pass", "miss")


def test_publishing_gives_the_figures_without_their_targets_and_draws_the_chart(tmp_path):
    page = tmp_path / "performance.md"
    page.write_text("before\n<!-- fleet -->\nstale\n<!-- end of fleet -->\nafter\n")
    runs = {"fleet": [fleet(create_writes=2500)], "fleet-peer": [fleet(create_writes=10_000)]}
    for _ in range(2):
        report.publish(Results(runs, {"fleet": "a machine"}), page)

    text = page.read_text()
    assert text.startswith("before\n") and text.endswith("after\n") and "stale" not in text
    assert text.count("| 2,500 ") == text.count("Medians of 1 run, and 1 of the peer: a machine.") == 1
    assert "3,000" not in text and "3,000" in report.markdown(Results(runs))
    *_, ours, peer = ElementTree.parse(tmp_path / "performance.svg").findall("{*}rect")
    assert float(peer.get("width")) == 4 * float(ours.get("width"))


def test_a_clean_drain_costs_one_pod_until_the_old_one_leaves():
    history = [(1, "new", False), (4, "new", True), (5, "old", False), (6, "old", None)]
    assert drain.judge({"old"}, 0, history) == drain.Outcome(0, 0, 6, 2, 5)


def test_a_drain_shows_its_outage_and_its_needless_pod():
    history = [(1, "old", None), (2, "new", False), (2, "spare", False), (5, "new", True), (9, "spare", None)]
    outcome = drain.judge({"old"}, 0, history)
    assert (outcome.ready_lost, outcome.needless_pods, outcome.seconds_a_pod) == (1, 1, 9)


def test_an_instance_is_lost_from_its_first_pods_stop_until_its_last_pod_serves():
    def state(instance, serves):
        return idle.State(f"i{instance}", serves, "")

    serving = [(0, f"{instance}{pod}", state(instance, True)) for instance in range(6) for pod in "ab"]
    stop = [(10, "0a", state(0, False)), (11, "0a", None), (12, "0b", None)]
    start = [(12.25, "c", state(0, False)), (12.5, "d", state(0, False))]
    history = [
        *serving,
        *stop,
        *start,
        (15, "c", state(0, True)),
        (17, "d", state(0, True)),
        (30, "pull", None),
    ]
    assert idle.instance_seconds_lost(history, len(serving)) == 7
    assert list(idle.successor_gaps(history, len(serving))) == [0.5]


def test_a_census_notices_what_went_while_its_watch_was_down():
    census = Census(lambda obj: obj["ready"])
    census.replace([{"metadata": {"uid": uid}, "ready": False} for uid in "ab"])
    census.replace([{"metadata": {"uid": "b"}, "ready": True}])
    assert +census.counts == {True: 1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["flet"], "not 'flet'"),
        (["fleet-peer"], "needs --peer"),
        (["--operator", "no-such-operator run"], "cannot run no-such-operator"),
        (["--groups", "0"], "not above zero"),
    ],
)
def test_a_mistake_is_refused_before_anything_starts(arguments, message, capsys):
    with pytest.raises(SystemExit):
        main(arguments)
    assert message in capsys.readouterr().err
