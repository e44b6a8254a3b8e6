"""Each check catches an operator that is made to misbehave, and passes the same story otherwise."""

import pytest
from msgspec.structs import replace

from tests.simulation.playing import play
from tests.simulation.workload import MATCHING, RELEASE
from understudy.controllers.api import labels
from understudy.controllers.api.labels import GATES
from understudy.controllers.rbg.objects import discovery
from understudy.controllers.rbg.plan import canary, hangs, quarantine, set_lead, update
from understudy.controllers.rbg.plan.matching import Match
from understudy.controllers.rbg.plan.rollout import Rollout
from understudy.controllers.rbg.template import traffic
from understudy.controllers.shared import retirement
from understudy.runtime.kube.transport import Response
from understudy.runtime.testing.fake.storage import Stored


def story(*steps, a=None, b=None, ending=None, **workload):
    roles = {"a": a or {}} | ({} if b is None else {"b": b})
    return {"seed": 0, "workload": {"roles": roles, **workload}, "steps": list(steps), "ending": ending}


def misreading(text, misread):
    """The operator is served something else than is stored."""

    def sabotage(world, monkeypatch):
        encoded = Stored.encoded.fget
        garbled = property(lambda stored: encoded(stored).replace(text.encode(), misread.encode()))
        monkeypatch.setattr(Stored, "encoded", garbled)

    return sabotage


def dropping(verb, kind, containing="", after=3):
    """Such writes go nowhere once the workload has started, and nothing excuses that."""

    def sabotage(world, monkeypatch):
        def meddle(call):
            is_hit = call.matches(verb, kind) and containing.encode() in (call.request.body or b"")
            return Response(503, b"{}") if is_hit and world.cluster.now > after else None

        world.operator.meddle = meddle

    return sabotage


def overlooking(fact):
    return lambda world, monkeypatch: monkeypatch.setattr(traffic, fact, lambda blueprint: False)


def never_stalling(world, monkeypatch):
    def meddle(call):
        if b'"type":"Stalled"' in (body := call.request.body or b""):
            call.request = replace(call.request, body=body.replace(b'"status":"True"', b'"status":"False"'))

    world.operator.meddle = meddle


def healing_on_the_bad_release(world, monkeypatch):
    def rewrite(old, new):
        if old is None and world.cluster.now > 3:
            world.cluster.later(0, relabel, new.key.name)

    def relabel(name):
        patch = {"metadata": {"labels": {RELEASE: "never-ready.v100.s1"}}}
        world.cluster.objects.patch("pods", name, patch)

    world.cluster.on("pods", rewrite)


def waking_itself(world, monkeypatch):
    def touch(controller, key):
        if controller == "rbg" and world.cluster.now > 3:
            role = {
                "op": "add",
                "path": "/spec/roles/0/minReadySeconds",
                "value": world.cluster.storage.version,
            }
            world.cluster.objects.patch("rolebasedgroups", key.name, [role], namespace=key.namespace)

    world.operator.on_pass.append(touch)


def hoarding(world, monkeypatch):
    hoard = []

    def build(controller, key):
        if (controller, key.namespace) == ("rbg", "greedy"):
            hoard.extend({"metadata": {"name": f"pod-{index}"}} for index in range(20_000))

    world.operator.on_pass.append(build)


def stopping_all_at_once(world, monkeypatch):
    monkeypatch.setattr(retirement, "next_step", lambda pods, going, *_: retirement.Step(list(going)))


def restarting_all_at_once(world, monkeypatch):
    monkeypatch.setattr(update, "_next_to_patch", lambda role, instance, work: work.patched)


def gating_before_deleting(world, monkeypatch):
    def meddle(call):
        if call.matches("delete", "pods"):
            pod = world.cluster.get("pods", call.name)
            others = [each for each in pod.body["status"]["conditions"] if each["type"] not in GATES]
            with world.cluster.writing_as("operator"):
                world.cluster.replace(pod, status=pod.body["status"] | {"conditions": others})

    world.operator.meddle = meddle


def relabelling_live_pods(world, monkeypatch):
    patch = {"metadata": {"labels": {labels.MATCHED_REVISION: "other"}}}
    world.cluster.later(5, world.cluster.objects.patch, "pods", "g-a-0", patch)


def keeping_no_revision(world, monkeypatch):
    monkeypatch.setattr(Match, "keep_revisions", lambda match: None)


def taking_no_turns(world, monkeypatch):
    monkeypatch.setattr(hangs, "_end_turn", lambda *_: True)


def leaving_gates_open(world, monkeypatch):
    monkeypatch.setattr(quarantine, "hold", lambda role, instance: role.ledger.spend(instance))


HANG = {"do": "hang", "then_wait": 60}
CRASH = {"do": "crash", "then_wait": 60}
RECREATED = {"do": "release", "to": {"version": 2}}
ONE = {"replicas": 1}
RELEASED = {"do": "release", "roles": "ab"}
BAD = {"do": "bad_release"}
SUSPENDED = {"do": "suspend"}
LOST = {"do": "delete_pod"}
SKEW = {"rollingUpdate": {"maxSkew": "1%"}}
WIDE = {"replicas": 4, "unavailable": 4}
REBUILT = "RecreateRoleInstanceOnPodRestart"


def listing_every_ordinal(world, monkeypatch):
    addresses = discovery.addresses

    def without_gaps(group, blueprints, ordinals):
        return addresses(group, blueprints, {role: range(len(own)) for role, own in ordinals.items()})

    monkeypatch.setattr(discovery, "addresses", without_gaps)


def starting_only_new_instances(world, monkeypatch):
    monkeypatch.setattr(Rollout, "revision_for", lambda self, had, held: self._role.revision)


def reading_the_partition_anew(world, monkeypatch):
    monkeypatch.setattr(canary, "_goes_on", lambda *_: False)


CANARY = story(
    {"do": "start_canary", "then_wait": 20}, {"do": "swing"}, a={"adapter": True, "stateless": True}
)
BLUE_GREEN = story(RELEASED, groups=3, groups_unavailable=0, strategy={"maxSurge": 1})
PACKED = {"replicas": 1, "size": 2, "pack": "required"}
IN_TWO_RACKS = {"world": {"racks": 2, "nodes": 4, "gpus": 1}}
RELEASED_ANEW = {"do": "release", "to": {"version": 2}}

CASES = {
    "1-spreads": (story(BAD, LOST, a={"replicas": 3}), healing_on_the_bad_release),
    "1-set-spreads": (
        story(BAD, groups=3),
        misreading('Update","maxUnavailable":1', 'Update","maxUnavailable":3'),
    ),
    "2-taken-beyond-budget": (story(RELEASED), misreading('"maxUnavailable":1', '"maxUnavailable":2')),
    "2-only-instance-taken": (
        story(RELEASED, a={"replicas": 1, "unavailable": None, "surge": None}),
        misreading('"partition":0', '"partition":0,"maxSurge":0'),
    ),
    "2-too-many-extras": (
        story(RELEASED, a={"replicas": 4, "surge": 1}),
        misreading('"maxSurge":1', '"maxSurge":2'),
    ),
    "2-evicted-beyond-budget": (
        story({"do": "toggle", "then_wait": 8}, {"do": "drain"}, a={"replicas": 6}),
        dropping("create", "poddisruptionbudgets"),
    ),
    "3-does-not-heal": (story(LOST), dropping("create", "pods")),
    "3-hides-refusal": (story({"do": "refuse_pods"}, LOST), never_stalling),
    "4-broken-gets-traffic": (story({"do": "fail_probe"}, a={"size": 2}), dropping("patch", "pods", "False")),
    "4-sound-is-gated": (story({"do": "fail_probe"}, a={"size": 2}), dropping("patch", "pods", "True")),
    "4-gated-in-vain": (
        story({"do": "refuse_pods", "verb": "change"}, RELEASED, a={"size": 2}),
        dropping("patch", "pods", "True"),
    ),
    "5-counts-too-many": (story({"do": "fail_probe"}), dropping("write", "rolebasedgroups")),
    "5-outage-unseen": (story({"do": "fail_probe"}, a=ONE), dropping("write", "rolebasedgroups")),
    "5-false-outage": (story(LOST, a=ONE), dropping("write", "rolebasedgroups", "AllRolesServe")),
    "5-state-is-wrong": (story({"do": "fail_probe"}, a=ONE), dropping("write", "rolebasedgroups", '"Down"')),
    "5-edit-unseen": (story(RELEASED), dropping("write", "rolebasedgroups")),
    "6-spins": (story(LOST), waking_itself),
    "6-builds-missing-pods": (story({"do": "ask_for_too_much", "stateless": True}), hoarding),
    "pause-ignored": (story(RELEASED, a={"paused": True}), misreading('"paused":true', '"paused":false')),
    "partition-ignored": (story(RELEASED, a={"partition": 1}), misreading('"partition":1', '"partition":0')),
    "skew-exceeded": (story(RELEASED, a=WIDE, b=WIDE, policy=SKEW), misreading('"1%"', '"100%"')),
    "starts-too-early": (story(b={"needs": "a"}), misreading('"dependencies":["a"]', '"dependencies":[]')),
    "stop-with-machine": (
        story({"do": "spot_notice"}, a={"replicas": 1}, opted_in=True)
        | {"world": {"nodes": 1, "webhook": True}, "linger": 130},
        dropping("delete", "pods"),
    ),
    "stop-cuts-requests": (story(RECREATED, a={"size": 2}), stopping_all_at_once),
    "stop-cuts-requests in place": (story(RELEASED, a={"size": 2}), restarting_all_at_once),
    "stop-while-unready": (story(RECREATED, a={"size": 2}), gating_before_deleting),
    "match-changes": (story(RELEASED, b={}, policy=MATCHING), relabelling_live_pods),
    "match-loses-dependency": (
        story(RELEASED, a=ONE, b={"needs": "a"}, policy=MATCHING),
        keeping_no_revision,
    ),
    "match-leaves-none": (story(RELEASED, a=ONE, b={}, policy=MATCHING), keeping_no_revision),
    "match-starts-too-early": (
        story(BAD, b={"needs": "a"}, policy=MATCHING),
        misreading('"dependencies":["a"]', '"dependencies":[]'),
    ),
    "stop-restarts-in-service": (
        story({"do": "change_image"}, a={"probed": True, "update": ""}),
        overlooking("has_probe"),
    ),
    "stop-unseen-by-router": (
        story({"do": "change_image"}, a={"size": 2, "update": ""}, b={"routes": True}),
        overlooking("runs_gate_blind_router"),
    ),
    "pull-costs-an-instance": (
        story({"do": "release_image", "image": "unpullable"}, pre_pull=True) | {"world": {"pull": 8}},
        misreading("/pre-pull", "/other"),
    ),
    "suspend-starts-pod": (story(SUSPENDED, LOST), misreading("dev/suspended", "dev/other")),
    "suspend-status": (story(SUSPENDED), misreading("dev/suspended", "dev/other")),
    "suspend-leaves-pods": (story(SUSPENDED), dropping("delete", "pods")),
    "suspend-stops-too-early": (
        story(SUSPENDED, b={"needs": "a"}) | {"world": {"stop": 6}},
        misreading('"dependencies":["a"]', '"dependencies":[]'),
    ),
    "suspend-resumes-too-early": (
        story(SUSPENDED, b={"needs": "a"}),
        misreading('"dependencies":["a"]', '"dependencies":[]'),
    ),
    "suspend-set-differs": (story(SUSPENDED, groups=2), misreading("dev/suspended", "dev/other")),
    "pause-ignored by annotation": (story({"do": "pause"}, RELEASED), misreading("dev/paused", "dev/other")),
    "needless-disruption in a paused restart": (
        story({"do": "pause"}, {"do": "restart"}),
        misreading("dev/paused", "dev/other"),
    ),
    "does-not-converge on a restart": (story({"do": "restart"}), misreading("dev/restart", "dev/other")),
    "hang-too-early": (story(HANG, unready_deadline=30), misreading('"30s"', '"10s"')),
    "hang-not-mended": (story(HANG, unready_deadline=30), misreading('"30s"', '"30m"')),
    "hang-storm": (story({"do": "shared_outage"}, unready_deadline=12), taking_no_turns),
    "keep-ends-early": (story(CRASH, a={"size": 2}, keep_failed=30), misreading('"30s"', '"10s"')),
    "keep-too-long": (story(CRASH, a={"size": 2}, keep_failed=30), misreading('"30s"', '"30m"')),
    "keep-serves": (story(CRASH, a={"size": 2}, keep_failed=30), leaving_gates_open),
    "keep-no-stand-in": (story(CRASH, a={"size": 2}, keep_failed=30), dropping("create", "pods")),
    "ordinals-wrong": (
        story({"do": "exclude"}, a={"replicas": 3}),
        misreading("/excluded-ordinals", "/other"),
    ),
    "ordinals-not-listed": (story({"do": "exclude"}, a={"replicas": 3}), listing_every_ordinal),
    "5-draft-untold": (story({"do": "toggle_draft"}), misreading('"lifecycle"', '"other"')),
    "canary-grows": (CANARY, starting_only_new_instances),
    "canary-resized": (CANARY, reading_the_partition_anew),
    "canary-forgotten": (
        CANARY,
        lambda world, patch: patch.setattr(canary, "_is_autoscaled", lambda *_: False),
    ),
    "2-set-loses-capacity": (BLUE_GREEN, misreading('"maxUnavailable":0', '"maxUnavailable":1')),
    "2-too-many-extra-groups": (BLUE_GREEN, misreading('"maxSurge":1', '"maxSurge":3')),
    "set-partition-ignored": (
        story(RELEASED, groups=2, strategy={"partition": 1}),
        misreading('"partition":1', '"partition":0'),
    ),
    "set-selector-wrong": (
        story(LOST, groups=2),
        lambda world, patch: patch.setattr(set_lead, "plan", lambda *_: None),
    ),
    "topology-split": (
        story(a=PACKED) | IN_TWO_RACKS,
        misreading("instanceTopologyConstraint", "misread"),
    ),
    "topology-split over blocks": (
        story(a={"replicas": 3}, colocated="required") | {"world": {"racks": 4, "nodes": 4, "gpus": 1}},
        misreading('"topologyConstraint":{"pack":{"required"', '"topologyConstraint":{"pack":{"misread"'),
    ),
    "topology-stranded": (
        story({"do": "jam_node", "seconds": 70}, RELEASED_ANEW, a=PACKED) | IN_TWO_RACKS,
        misreading(
            '"status":"False","reason":"Unschedulable"', '"status":"Unknown","reason":"Unschedulable"'
        ),
    ),
    "topology-waits": (story(a=PACKED) | IN_TWO_RACKS, misreading('"example.com/rack":"r', '"misread":"r')),
    "not-one-repair": (story(a={"size": 2}, ending="delete"), misreading(REBUILT, "None")),
    "does-not-converge": (story(RELEASED), misreading('"paused":false', '"paused":true')),
}


@pytest.mark.parametrize("case", CASES)
def test_a_check_catches_sabotage(case, monkeypatch):
    (told, sabotage), rule = CASES[case], case.split()[0]
    assert play(told, rule=rule, prepare=lambda world: sabotage(world, monkeypatch)).violation


@pytest.mark.parametrize("case", CASES)
def test_the_same_story_passes_without_sabotage(case):
    assert play(CASES[case][0], rule=case.split()[0]).violation is None
