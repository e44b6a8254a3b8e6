import pytest
from prometheus_client import CollectorRegistry

from tests.support.objects import template
from tests.support.specs import leader_worker, manifest, standalone
from understudy.controllers import catalog
from understudy.controllers.api.core import Pod
from understudy.controllers.api.crds import definitions
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.surge import PodReference, Surge, SurgeSpec, SurgeStatus, WorkloadReference
from understudy.runtime.errors import SetupError
from understudy.runtime.objects import Key, Meta
from understudy.status import sources
from understudy.status.tree import draw
from understudy.status.views import view


async def running(fake, *manifests):
    fake.install(*definitions())
    fake.add_node("n1")
    for each in manifests:
        fake.create(each)
    operator = fake.start(*catalog.build(CollectorRegistry(), names=("rbg",)))
    await fake.advance(30)
    return operator


def current(fake, *surges):
    return view(fake.get(RoleBasedGroup, "demo"), fake.list(Pod), surges)


async def test_the_tree_shows_revisions_restarts_and_surges(fake):
    await running(fake, manifest(leader_worker(), standalone()))
    fake.crash("demo-engine-0-1")
    fake.crash("demo-web-0")
    await fake.advance(30)
    group = fake.get(RoleBasedGroup, "demo")
    workload = WorkloadReference("RoleBasedGroup", "demo", group.metadata.uid)
    spec = SurgeSpec(workload, PodReference("demo-web-0", "u"), "n1", instance="demo-web-0")
    surge = Surge(Meta("s", "default"), spec, SurgeStatus(phase="Surging", message="a spare\nis starting"))

    engine, web = (role.revision for role in group.status.role_statuses)
    assert draw(current(fake, surge), with_namespace=False, colour=False).splitlines() == [
        "demo                      Ready",
        f"├─ engine                 1/1 ready  revision {engine}",
        "│  └─ demo-engine-0       Ready      1 rebuild",
        "│     ├─ demo-engine-0-0  Ready      node n1",
        "│     └─ demo-engine-0-1  Ready      node n1",
        f"├─ web                    1/1 ready  revision {web}",
        "│  └─ demo-web-0          Ready      node n1, 1 restart",
        "└─ surge of demo-web-0    Surging    node n1, a spare\\nis starting",
        "Last failures:",
        "  2030-01-01 00:00:30 UTC  pod demo-web-0 on node n1: container main: Error, exit code 1",
        "  2030-01-01 00:00:30 UTC  pod demo-engine-0-1 on node n1: container main: Error, exit code 1",
        "Waiting for: demo-web-0 to leave node n1",
    ]


async def test_it_says_what_the_group_is_waiting_for(fake):
    operator = await running(fake, manifest(standalone(replicas=11)))
    assert [each.name for each in current(fake).roles[0].instances] == [f"demo-web-{n}" for n in range(11)]

    def edit(**fields):
        fake.patch("rolebasedgroups", "demo", {"spec": {"roles": [standalone(replicas=11, **fields)]}})

    edit(pod=template("unpullable"))
    await fake.advance(30)
    assert current(fake).state == "Updating" and "ImagePullBackOff" in current(fake).waiting_for
    assert draw(current(fake), with_namespace=False, colour=False).count("old revision") == 10
    edit(dependencies=["nobody"])
    await fake.advance(30)
    assert current(fake).state == "Stalled" and 'no role "nobody"' in current(fake).waiting_for
    await operator.stop()
    edit()
    assert "check that it is running" in current(fake).waiting_for


async def test_any_number_of_groups_takes_three_lists_and_needs_no_right_to_surges(fake):
    operator = await running(fake, *(manifest(standalone(), name=f"g{n}") for n in range(5)))
    fake.forget_requests()
    with fake.faults.refuse(403, "forbidden", verb="list", kind=Surge):
        views = await sources.snapshot(operator.manager.client("cli"), "default", None)
    assert len(fake.requests()) == 3 and views[Key("default", "g4")].roles[0].ready == 1


async def test_the_advice_for_missing_crds_cannot_overwrite_another_operators(fake):
    operator = await running(fake)
    fake.faults.refuse(404, verb="list", kind=RoleBasedGroup)
    with pytest.raises(SetupError, match=r"not installed; run: .* --field-manager=understudy "):
        await sources.snapshot(operator.manager.client("cli"), "default", None)
