"""Topology constraints in revisions, in Volcano's PodGroup, and in `validate` and `render`."""

import msgspec
import pytest
from prometheus_client import CollectorRegistry

from tests.support.groups import GROUPS, policy, role
from tests.support.racks import BLOCK, RACK, colocating, packed
from tests.support.specs import blueprint, component, custom, group, manifest
from understudy.controllers.api import labels
from understudy.controllers.api.crds import definitions
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.podgroup import VolcanoPodGroup
from understudy.controllers.api.policy import CoordinatedPolicy
from understudy.controllers.rbg import policies
from understudy.controllers.rbg.controller import controllers
from understudy.controllers.rbg.previews import preview
from understudy.controllers.rbg.problems import Invalid
from understudy.controllers.rbg.spec.resolution import resolve_under
from understudy.controllers.rbg.template.inplace import change
from understudy.controllers.rbg.template.revisions import restore

GANG = {labels.GANG: "true"}
GATES = [{"name": "understudy.dev/topology"}]
IN_A_BLOCK = {"required": BLOCK}
BOTH = ["prefill", "decode"]


def rules(**given):
    return msgspec.convert(colocating(**given), CoordinatedPolicy)


def revisions(resolved):
    return {name: each.revision for name, each in resolved.blueprints.items()}


def test_a_constraint_recreates_only_the_roles_that_it_covers():
    plain = group(role("prefill"), role("decode"), role("router"))
    before, after = (resolve_under(plain, None, each) for each in (None, rules(near=(BOTH, IN_A_BLOCK))))
    assert [name for name, each in revisions(after).items() if each != revisions(before)[name]] == BOTH
    assert change(before.blueprints["decode"], after.blueprints["decode"]) is None
    assert {name: each.revision for name, each in restore(after.data).items()} == revisions(after)


def test_a_constraint_that_says_nothing_changes_no_revision_and_is_reported():
    idle = role(instanceTopologyConstraint={"pack": {"required": ""}, "topologyName": "fabric"})
    assert blueprint(idle).revision == blueprint(role()).revision
    assert [each.path[-1] for each in resolve_under(group(idle), None, None).warnings] == [
        "pack",
        "topologyName",
    ]


def test_rules_must_nest():
    three = group(role("a"), role("b"), role("c"))
    nested = rules(inner=(["a", "b"], {"required": RACK}), outer=(["a", "b", "c"], IN_A_BLOCK))
    shared = resolve_under(three, None, nested).blueprints["a"].packing.shared
    assert ([each.rule for each in shared], policies.problems(nested, three)) == (["outer", "inner"], [])

    crossed = rules(one=(["a", "b"], IN_A_BLOCK), two=(["b", "c"], IN_A_BLOCK))
    with pytest.raises(Invalid, match='rules "one" and "two" both have a topologyConstraint for "b"'):
        resolve_under(three, None, crossed)
    assert [each.field for each in policies.problems(crossed, three)] == ["spec.policies[1].roles"]


def rendered(roles, rule, scheduler="volcano"):
    objects = preview(group(*roles, annotations=GANG), policy=rule, scheduler_name=scheduler)
    [pod_group] = (each["spec"] for each in objects if each["kind"] == "PodGroup")
    gates = [each["spec"].get("schedulingGates") for each in objects if each["kind"] == "Pod"]
    return msgspec.json.decode(msgspec.json.encode(pod_group)), gates


def test_volcano_gets_the_constraints_in_its_own_terms():
    roles = packed("prefill", size=4), packed("decode", pack={"preferred": RACK})
    pod_group, gates = rendered(roles, rules(near=(BOTH, IN_A_BLOCK)))
    assert not any(gates)
    assert pod_group["networkTopology"] == {"mode": "hard", "highestTierName": BLOCK}
    prefill, decode = pod_group["subGroupPolicy"]
    assert prefill == {
        "name": "prefill",
        "subGroupSize": 4,
        "labelSelector": {"matchLabels": {labels.ROLE_NAME: "prefill"}},
        "matchLabelKeys": [labels.INSTANCE_NAME],
        "networkTopology": {"mode": "hard", "highestTierName": RACK},
    }
    assert decode["networkTopology"] == {"mode": "soft"}


STEPS = component("head"), component("shard", depends={"startAfter": ["head"]})


@pytest.mark.parametrize(
    ("roles", "rule", "scheduler"),
    [
        ([packed()], None, "scheduler-plugins"),
        ([packed("prefill"), packed("decode")], rules(near=(["decode"], IN_A_BLOCK)), "volcano"),
        ([custom("engine", *STEPS, instanceTopologyConstraint={"pack": IN_A_BLOCK})], None, "volcano"),
    ],
)
def test_what_a_pod_group_cannot_say_is_placed_by_the_operator(roles, rule, scheduler):
    pod_group, gates = rendered(roles, rule, scheduler)
    assert pod_group.keys().isdisjoint({"networkTopology", "subGroupPolicy"})
    assert gates and all(each == GATES for each in gates)


async def test_a_level_that_volcano_ignores_is_reported_and_one_taken_back_leaves_the_pod_group(fake):
    fake.install(*definitions(), VolcanoPodGroup)
    for rack in "ab":
        fake.add_node(rack, labels={RACK: rack})
    fake.start(*controllers(CollectorRegistry(), "volcano"))
    fake.create(manifest(packed(), annotations=GANG))
    await fake.advance(10)
    stalled = fake.get(RoleBasedGroup, "demo").status.condition("Stalled")
    assert stalled.reason == "TopologyIgnored" and f"tierName is {RACK}" in stalled.message
    assert len(fake.get(VolcanoPodGroup, "demo").spec.sub_group_policy) == 1

    fake.patch(GROUPS, "demo", {"spec": {"roles": [packed(pack={})]}})
    await fake.advance(60)
    assert fake.get(VolcanoPodGroup, "demo").spec.sub_group_policy == ()
    assert not fake.get(RoleBasedGroup, "demo").status.is_true("Stalled")


async def test_a_pod_may_tolerate_more_than_its_template_does(fake):
    """The choice is made for the pod as admission left it. A role that starts later is held alike."""
    fake.install(*definitions())
    fake.add_node("n", labels={BLOCK: "x"})
    taint = {"key": "nvidia.com/gpu", "effect": "NoSchedule"}
    fake.patch("nodes", "n", {"spec": {"taints": [taint]}})
    fake.start(*controllers(CollectorRegistry()))
    fake.create(policy(BOTH, scheduling={"topologyConstraint": {"pack": IN_A_BLOCK}}))
    fake.create(manifest(role("prefill"), role("decode", dependencies=["prefill"])))
    await fake.advance(10)
    assert (
        "suits their selectors and tolerations"
        in fake.get(RoleBasedGroup, "demo").status.condition("Ready").message
    )

    fake.patch("pods", "demo-prefill-0", {"spec": {"tolerations": [taint | {"operator": "Exists"}]}})
    await fake.advance(10)
    assert fake.get("pods", "demo-prefill-0")["spec"]["nodeName"] == "n"
