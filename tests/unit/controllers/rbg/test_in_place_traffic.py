"""By default no container restarts in place while requests can still reach it."""

import pytest

from tests.support import specs
from tests.support.groups import STATELESS, pod_template, role
from understudy.controllers.api import labels
from understudy.controllers.rbg.spec.resolution import resolve
from understudy.controllers.rbg.template import traffic

SGLANG = ["python3", "-m", "sglang_router.launch_router", "--service-discovery"]
SMG = ["python3", "-m", "smg.launch_router", "--service-discovery"]
PROBE = {"readinessProbe": {"httpGet": {"path": "/health", "port": 8000}}}
IN_PLACE = {"type": "InPlaceIfPossible"}


def router(command=SGLANG):
    return role("router", pod=pod_template("router:1", command=command))


def engine(image="engine:1", size=2, annotations=None, **fields):
    return role("engine", 2, size, pod_template(image, annotations=annotations), **fields)


def probed(image="engine:1", **fields):
    return role("engine", 2, 1, pod_template(image, **PROBE), **fields)


def engines(uids):
    return sorted(name for name in uids if "engine" in name)


@pytest.mark.parametrize(
    ("container", "is_blind"),
    [
        ({"command": SGLANG}, True),
        ({"args": ["--pd-disaggregation", "--service-discovery"]}, True),
        (
            {"command": ["sh", "-c", "exec sglang-router launch \\\n  --service-discovery \\\n  --port 80"]},
            True,
        ),
        ({"command": ["smg", "launch", "--service-discovery"]}, True),
        ({"command": ["sh", "-c", "router $FLAGS"], "env": [{"name": "FLAGS", "value": SGLANG[-1]}]}, True),
        ({"args": ["--service-discovery=k8s"]}, True),
        ({"args": ["--service-discovery", "k8s"]}, True),
        ({"args": ["--service-discovery", "static"]}, False),
        ({"command": ["sh", "-c", 'vllm-router --service-discovery="static"']}, False),
        ({"command": SMG}, False),
        ({"command": ["bash", "-c", " ".join(SMG)]}, False),
        (
            {"command": SGLANG[:-1], "args": ["--prefill", "http://p:80", "--service-discovery-port=80"]},
            False,
        ),
        ({"args": None, "env": [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "x"}}}]}, False),
    ],
)
def test_a_router_is_known_by_its_command_line(container, is_blind):
    blueprint = specs.blueprint(role(pod=pod_template(**container)))
    assert traffic.runs_gate_blind_router(blueprint) is is_blind


def test_a_router_may_come_from_a_profile():
    known = specs.profiles(routing={"containers": [{"name": "router", "image": "r", "command": SGLANG}]})
    blueprint = specs.blueprint(role(engineRuntimes=[{"profileName": "routing"}]), known)
    assert traffic.runs_gate_blind_router(blueprint)


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("update", [None, {"maxUnavailable": 1}])
async def test_engines_behind_a_router_that_ignores_gates_are_deleted_while_ready(
    harness, fake, size, update
):
    await harness.apply(engine(size=size, update=update), router())
    before = harness.uids()
    unready = harness.sample(
        lambda: [
            name for name, pod in harness.pods.items() if pod.metadata.uid == before[name] and not pod.ready
        ]
    )
    await harness.apply(engine("engine:2", size, update=update), router())
    assert harness.replaced(before) == engines(before) and harness.is_true("Ready")
    assert not any(unready)


async def test_the_leader_goes_too_when_only_its_workers_change(harness):
    await harness.apply(engine(), router())
    before = harness.uids()
    patch = {"workerTemplatePatch": {"spec": {"containers": [{"name": "main", "args": ["--new"]}]}}}
    await harness.apply(engine(pattern=patch), router(), wait=120)
    assert harness.replaced(before) == engines(before)


async def test_a_router_counts_until_its_last_pod_has_gone(harness):
    await harness.apply(engine(), router())
    before = harness.uids()
    await harness.apply(
        engine("engine:2"), router(SMG) | {"rolloutStrategy": {"rollingUpdate": {"paused": True}}}
    )
    assert harness.replaced(before) == engines(before)


@pytest.mark.parametrize(
    ("command", "update", "change"),
    [
        (SMG, None, {"image": "engine:2"}),
        (SGLANG, IN_PLACE, {"image": "engine:2"}),
        (SGLANG, {"type": "InPlaceOnly"}, {"image": "engine:2"}),
        (SGLANG, None, {"annotations": {"team": "a"}}),
    ],
)
async def test_other_updates_stay_in_place(harness, command, update, change):
    await harness.apply(engine(update=update), router(command))
    before = harness.uids()
    await harness.apply(engine(update=update, **change), router(command))
    assert harness.uids() == before and harness.counts() == (2, 2, 2) and harness.is_true("Ready")


@pytest.mark.parametrize("mode", [{}, STATELESS], ids=["stateful", "stateless"])
async def test_a_single_pod_is_out_of_service_before_its_image_changes(harness, fake, mode):
    await harness.apply(probed(annotations=mode))
    before, was_ready = harness.uids(), []

    def note(call):
        if call.matches("patch", "pods") and b"engine:2" in call.request.body:
            was_ready.append(harness.pods[call.name].ready)

    fake.server.before_request.append(note)
    await harness.apply(probed("engine:2", annotations=mode))
    assert was_ready == [False, False]
    assert harness.uids() == before and harness.is_true("Ready")


@pytest.mark.parametrize(
    ("update", "is_kept"), [(None, False), (IN_PLACE, False), ({"type": "InPlaceOnly"}, True)]
)
async def test_a_single_pod_from_before_the_gate_is_recreated_once(harness, monkeypatch, update, is_kept):
    with monkeypatch.context() as earlier:
        earlier.setattr(traffic, "has_probe", lambda blueprint: False)
        await harness.apply(probed(update=update))
    before = harness.uids()
    await harness.restart()
    await harness.apply(probed(update=update))
    assert harness.uids() == before

    await harness.apply(probed("engine:2", update=update))
    assert harness.replaced(before) == ([] if is_kept else sorted(before))
    before = harness.uids()
    await harness.apply(probed("engine:3", update=update))
    assert harness.uids() == before and harness.images() == ["engine:3"] * 2 and harness.is_true("Ready")


@pytest.mark.parametrize(
    ("spec", "gates"),
    [
        (probed(), [labels.IN_PLACE_READY_GATE]),
        (role(pod=pod_template(startupProbe=PROBE["readinessProbe"])), [labels.IN_PLACE_READY_GATE]),
        (probed(update={"type": "RecreatePod"}), []),
        (role(), []),
        (role(size=2, pod=pod_template(**PROBE)), [labels.INSTANCE_READY_GATE]),
    ],
)
def test_a_pod_has_only_the_gates_that_can_protect_it(spec, gates):
    for pod in specs.rendered("Pod", spec).values():
        assert [gate["conditionType"] for gate in pod["spec"].get("readinessGates", ())] == gates


def test_the_type_that_earlier_crds_filled_in_makes_no_new_revision():
    assert resolve(specs.group(role(update=IN_PLACE))).revision == "5599facf304e"
