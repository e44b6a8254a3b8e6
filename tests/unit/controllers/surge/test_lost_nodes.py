"""A node that goes in mid-surge leaves pods that still say Ready."""

from datetime import timedelta

import pytest

from tests.support.drains import ALWAYS
from understudy.controllers.api.core import Node, Pod
from understudy.controllers.api.surge import OPT_IN, Surge
from understudy.release import Release


def delete(fake, node="old"):
    fake.delete(Node, node)


def lose_contact(fake, node="old"):
    ready = {"type": "Ready", "status": "Unknown", "lastTransitionTime": fake.clock.now()}
    fake.patch(Node, node, {"status": {"conditions": [ready]}}, subresource="status")
    fake.patch(Node, node, {"spec": {"unschedulable": False}})


async def mid_surge(drills, load):
    drills.deploy(annotations=ALWAYS, pdb=False)
    await drills.fake.settle()
    drills.fake.add_node("new", ready_delay=load)
    drills.start()
    await drills.cordon()


@pytest.mark.parametrize("lose", [delete, lose_contact])
@pytest.mark.parametrize("load", [0, 100])
@pytest.mark.parametrize("then", ["nothing", "opt out", "delete the Surge"])
async def test_the_replacement_of_a_pod_on_a_lost_node_stays(drills, fake, lose, load, then):
    await mid_surge(drills, load)
    lose(fake)
    if then == "opt out":
        fake.patch("deployments", "web", {"metadata": {"annotations": {OPT_IN: "disabled"}}})
    elif then == "delete the Surge":
        fake.delete(Surge, "web-0")
    await fake.advance(120)
    assert drills.ready() == ["web-1"]


async def test_release_does_not_give_back_a_pod_on_a_lost_node(drills, fake):
    await mid_surge(drills, 0)
    client = fake.start().manager.client("release")
    await drills.operator.kill()
    delete(fake)
    assert await Release(client, [""], lambda change: None, fake.clock).run(timedelta(minutes=1))
    await fake.settle()
    assert drills.ready() == ["web-1"]


@pytest.mark.parametrize("lose", [delete, lose_contact])
@pytest.mark.parametrize("load", [0, 100])
async def test_a_replacement_on_a_lost_node_releases_nothing_and_is_made_again(drills, fake, lose, load):
    await mid_surge(drills, load)
    await fake.advance(1)
    fake.add_node("third", ready_delay=10)
    lose(fake, "new")
    await fake.settle()
    assert drills.ask("web-0").refusal
    await fake.advance(11)
    assert (fake.get(Pod, "web-2").spec.node_name, drills.ask("web-0").refusal) == ("third", "")


async def test_a_replacement_that_is_sent_to_a_lost_node_is_not_made_again_and_again(drills, fake):
    await mid_surge(drills, 100)
    await fake.advance(1)
    fake.patch("replicasets", "web", {"spec": {"template": {"spec": {"nodeName": "new"}}}})
    lose_contact(fake, "new")
    await fake.advance(300)
    assert (len(fake.requests("delete", Pod)), drills.phases()) == (1, [("Surging", "ReplacementDraining")])
    assert "new, which is deleted or not Ready" in fake.get(Surge, "web-0").status.message


@pytest.mark.parametrize("lose", [delete, lose_contact])
async def test_no_surge_waits_for_its_turn_on_a_lost_node_or_behind_one(drills, fake, lose):
    drills.deploy(replicas=2, annotations=ALWAYS, pdb=False, max_surge=1)
    await fake.settle()
    fake.add_node("next")
    for kind in ("deployments", "replicasets"):
        fake.patch(kind, "web", {"spec": {"replicas": 3}})
    drills.start()
    await fake.advance(1)
    fake.add_node("new", ready_delay=100)
    fake.patch("replicasets", "web", {"spec": {"template": {"spec": {"nodeName": "new"}}}})
    await drills.cordon()
    await drills.cordon("next")
    assert drills.phases().count(("Pending", "MaxSurge")) == 2
    lose(fake)
    await fake.settle()
    assert drills.phases() == [("Pending", "NodeLost"), *[("Surging", "Starting")] * 2]
