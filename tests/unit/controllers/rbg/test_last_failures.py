"""The cause of a failure outlives the pods that showed it."""

import pytest

from tests.support.groups import STATELESS, pod_template, role
from understudy.runtime.testing.pods import timestamp


def failures(harness):
    return harness.group.status.last_failures


def kill(fake, pod, reason, code, message=""):
    """The container is restarted, and the kubelet says why."""
    fake.crash(pod)
    (container,) = fake.get("pods", pod)["status"]["containerStatuses"]
    container["lastState"]["terminated"] |= {"reason": reason, "exitCode": code, "message": message}
    fake.patch("pods", pod, {"status": {"containerStatuses": [container]}}, subresource="status")


async def test_a_crash_is_stored_before_its_pod_goes_and_warned_of_once(harness, fake):
    await harness.apply(role(size=2))
    node, now = harness.pods["demo-engine-0-1"].spec.node_name, timestamp(fake.clock.now())
    seen = harness.sample(lambda: (bool(failures(harness)), bool(harness.written("delete"))))
    kill(fake, "demo-engine-0-1", "OOMKilled", 137, "CUDA out of memory\n")
    await fake.advance(60)
    await harness.restart()
    assert (False, True) not in seen and harness.is_true("Ready")
    (failure,), (event,) = failures(harness), fake.events("InstanceFailed")
    assert (timestamp(failure.time), failure.role, failure.instance) == (now, "engine", "demo-engine-0")
    assert (event.type, event.count, event.message) == (
        "Warning",
        1,
        f"pod demo-engine-0-1 on node {node}: container main: OOMKilled, exit code 137: CUDA out of memory",
    )


@pytest.mark.parametrize(
    ("size", "fail", "expected"),
    [
        (2, lambda fake, pod: fake.finish(pod, 3), ("Error", 3, True)),
        (2, lambda fake, pod: fake.delete("pods", pod), ("Deleted", None, True)),
        (2, lambda fake, pod: fake.delete("pods", pod, gracePeriodSeconds=0), ("Deleted", None, False)),
        (1, lambda fake, pod: fake.finish(pod, 0), ("Completed", 0, True)),
        (1, lambda fake, pod: fake.crash(pod), ("Error", 1, True)),
    ],
)
async def test_each_kind_of_failure_is_one_entry(harness, fake, size, fail, expected):
    await harness.apply(role(size=size))
    victim = max(harness.pods)
    fail(fake, victim)
    await fake.advance(900)
    (failure,) = failures(harness)
    assert failure.pod == victim and (failure.reason, failure.exit_code, bool(failure.node)) == expected


async def test_what_the_operator_stops_itself_is_no_failure(harness, fake):
    await harness.apply(role(replicas=3, size=2))
    await harness.apply(role(replicas=2, size=2, pod=pod_template("engine:2")))
    await harness.apply(role(replicas=2, size=2, pod=pod_template("engine:2", version=2)))
    assert harness.is_true("Ready") and not failures(harness)


async def test_the_list_is_bounded_and_a_full_one_costs_no_write(harness, fake):
    await harness.apply(role(replicas=25, annotations=STATELESS))
    first, *others = harness.pods
    for code in range(1, 6):
        kill(fake, first, "Error", code, "log line\n" * 400 + "the end")
        await fake.advance(5)
    assert [each.exit_code for each in failures(harness)] == [5, 4, 3]
    assert all(len(each.message) == 500 and each.message.endswith("the end") for each in failures(harness))

    for pod in others:
        fake.crash(pod)
        await fake.advance(1)
    await fake.advance(60)
    assert [each.pod for each in failures(harness)] == others[:-21:-1]
    fake.forget_requests()
    await harness.restart()
    await fake.advance(60)
    assert not fake.writes()


async def test_the_failures_of_a_role_go_with_it(harness, fake):
    await harness.apply(role(), role("other"))
    fake.crash("demo-other-0")
    await fake.advance(30)
    assert failures(harness)
    await harness.apply(role())
    assert not failures(harness)
