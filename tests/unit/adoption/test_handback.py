"""`understudy adopt --undo`, and both directions when they are killed."""

import json

import pytest

from tests.support.groups import GROUPS, pod_template, role
from tests.support.scaling import ADAPTERS, adapter
from tests.support.specs import manifest
from tests.support.upstream import add_everything
from understudy.controllers.api import controls, labels
from understudy.controllers.api.core import Pod
from understudy.controllers.api.group import RoleBasedGroup
from understudy.runtime.errors import SetupError, Unreachable
from understudy.runtime.testing.pods import BEHAVIOUR
from understudy.runtime.testing.recorder import is_serving

THEIRS = ("roleinstances", "roleinstancesets", "controllerrevisions", "validatingwebhookconfigurations")


def as_upstream_sees(fake):
    """Everything of upstream's, with each owner's UID checked and then left out."""
    kinds = (*THEIRS, "pods", "services", ADAPTERS, GROUPS, "rolebasedgroupsets")
    objects = [obj for kind in kinds for obj in fake.list(kind)]
    uids, seen = {obj["metadata"]["uid"] for obj in objects}, {}
    for obj in objects:
        meta = obj["metadata"]
        owners = meta.get("ownerReferences", ())
        assert {each["uid"] for each in owners} <= uids
        owned_by = [(each["kind"], each["name"], each.get("controller", False)) for each in owners]
        if obj["kind"] in ("Pod", "RoleInstance", "RoleInstanceSet", "ControllerRevision"):
            content = meta["labels"], meta.get("annotations", {}), obj.get("spec"), obj.get("data")
            seen[obj["kind"], meta["name"]] = owned_by, content, obj.get("status", {}).get("updateRevision")
        else:
            seen[obj["kind"], meta["name"]] = owned_by, meta.get("finalizers")
    return seen


async def test_all_is_as_it_was_after_the_operator_has_run(site, fake):
    await add_everything(site.theirs, site.store)
    await fake.advance(5)
    before, running, spec = as_upstream_sees(fake), site.running(), fake.get(GROUPS, "wired")["spec"]
    await site.adopt()
    await site.run_operator()
    await site.operator.kill()
    site.file.write_bytes(site.file.read_text().encode("utf-16"))
    await site.undo()
    assert as_upstream_sees(fake) == before and site.running() == running
    assert fake.get(GROUPS, "wired")["spec"] == spec
    assert [each["type"] for each in fake.get(GROUPS, "wired")["status"]["conditions"]] == ["Ready"]


async def test_a_file_that_an_editor_has_formatted_is_sent_as_upstream_wrote_it(site, fake):
    """With indents the CRDs are too large for the server, and upstream compares revisions by their bytes."""
    await site.theirs.add(manifest(role(pod=pod_template(args=["é && b"]))))
    await site.adopt()
    site.file.write_text(json.dumps(json.loads(site.file.read_text()), indent=4), newline="\r\n")
    fake.forget_requests()
    await site.undo()
    assert not any(b"\n" in call.request.body for call in site.writes())
    revisions = fake.requests("create", "controllerrevisions")
    assert any(r'["é \u0026\u0026 b"]'.encode() in call.request.body for call in revisions)


async def test_changed_instances_are_restarted_only_on_request(site, fake):
    await site.theirs.add(manifest(role(replicas=3)))
    await site.adopt()
    await site.run_operator()
    fake.delete("pods", "demo-engine-0")
    edited = role(replicas=3, pod=pod_template("engine:2"), update={"partition": 2})
    fake.patch(GROUPS, "demo", {"spec": manifest(edited)["spec"]})
    await fake.advance(60)
    await site.operator.kill()
    assert "in default/demo; delete those groups, or pass --restart-changed" in await site.refusal(
        site.undo()
    )

    before = site.running()
    assert "would be deleted: demo-engine-2" in await site.undo(restart_changed=True)
    await fake.advance(10)
    assert site.running() == {name: before[name] for name in ("demo-engine-0", "demo-engine-1")}
    assert fake.names("roleinstances") == ["demo-engine-0", "demo-engine-1"]
    assert not any(labels.INSTANCE_LEAD in pod["metadata"]["labels"] for pod in site.pods().values())
    assert "engine:2" in str(fake.get(GROUPS, "demo")["spec"])


async def test_pods_that_we_have_rebuilt_get_the_condition_that_upstream_needs(site, fake):
    await site.theirs.add(manifest(role(size=2)))
    await site.adopt()
    await site.run_operator()
    fake.delete("pods", "demo-engine-0-1")
    await fake.advance(60)
    await site.operator.kill()
    assert "keeps 2 pods" in await site.undo()
    await fake.advance(10)
    assert all(pod.status.is_true(labels.IN_PLACE_READY_GATE) for pod in fake.list(Pod))
    assert all(map(is_serving, site.pods().values()))


async def test_a_finished_restart_is_not_repeated_by_the_next_takeover(site, fake):
    await site.theirs.add(manifest(role(replicas=2)))
    await site.adopt()
    await site.run_operator()
    fake.patch(GROUPS, "demo", {"metadata": {"annotations": {controls.RESTART: "2030-01-31T09:00:00Z"}}})
    await fake.advance(120)
    await site.operator.kill()
    before = site.running()
    await site.undo()
    site.file.unlink()
    await site.adopt()
    await site.run_operator()
    assert site.running() == before


@pytest.mark.parametrize(
    ("switch", "said"), [(controls.PAUSED, "its pause ends"), (controls.SUSPENDED, "its suspension ends")]
)
async def test_the_plan_says_that_upstream_neither_pauses_nor_suspends(site, fake, switch, said):
    await site.theirs.add(manifest(role()))
    await site.adopt()
    fake.patch(GROUPS, "demo", {"metadata": {"annotations": {switch: "true"}}})
    assert said in await site.undo()
    assert switch not in fake.get(RoleBasedGroup, "demo").metadata.annotations


async def test_an_unready_instance_is_kept_behind_a_gate_that_upstream_can_open(site, fake):
    await site.theirs.add(manifest(role(size=2)))
    await site.adopt()
    await site.run_operator()
    fake.patch("pods", "demo-engine-0-1", {"metadata": {"annotations": {BEHAVIOUR: "never-ready"}}})
    await fake.advance(10)
    await site.operator.kill()
    before = site.running()
    assert "keeps 2 pods" in await site.undo()
    await fake.advance(10)
    assert site.running() == before and not any(map(is_serving, site.pods().values()))
    gates = {each["type"]: each for each in site.pods()["demo-engine-0-0"]["status"]["conditions"]}
    assert gates[labels.IN_PLACE_READY_GATE]["status"] == "True"
    assert gates[labels.INSTANCE_READY_GATE]["message"] == '[{"userAgent":"Lifecycle","key":"InstanceReady"}]'


async def test_the_pods_of_a_group_that_was_made_anew_are_not_left_to_the_collector(site, fake):
    await site.theirs.add(manifest(role()))
    await site.adopt()
    await site.run_operator()
    fake.delete(GROUPS, "demo", propagationPolicy="Orphan")
    await fake.advance(10)
    fake.create(manifest(role()))
    await fake.advance(10)
    await site.operator.kill()
    assert "pass --restart-changed" in await site.refusal(site.undo())


@pytest.mark.parametrize("is_removed", [False, True])
async def test_a_role_that_upstream_would_scale_in_is_refused(site, fake, is_removed):
    await site.theirs.add(manifest(role(replicas=2)))
    await site.adopt()
    fake.create(adapter("mine", role="engine"))
    await site.run_operator()
    fake.patch(GROUPS, "demo", {"spec": manifest(role(replicas=0))["spec"]})
    await fake.advance(10)
    if is_removed:
        fake.delete(ADAPTERS, "mine")
        await fake.advance(10)
    await site.operator.kill()
    assert "scale role engine from 2 to 0; set its replicas to 2" in await site.refusal(site.undo())
    fake.patch(GROUPS, "demo", {"spec": manifest(role(replicas=2))["spec"]})
    assert "keeps 2 pods" in await site.undo()


async def test_a_file_of_another_cluster_is_refused(site, fake):
    await site.theirs.add(manifest(role()))
    await site.adopt()
    uid = fake.get("customresourcedefinitions", "rolebasedgroups.workloads.x-k8s.io")["metadata"]["uid"]
    site.file.write_text(site.file.read_text().replace(uid, "other"))
    assert "of another cluster" in await site.refusal(site.undo())


async def is_killed(site, command, writes):
    """Runs the command, unless it needs more than so many writes."""

    def kill(call):
        if call.matches("write") and "dryRun" not in call.request.params and len(site.writes()) > writes:
            raise Unreachable("killed")

    site.fake.forget_requests()
    site.fake.server.before_request.append(kill)
    try:
        await command()
    except (SetupError, Unreachable) as error:
        assert "killed" in str(error)
        return True
    finally:
        site.fake.server.before_request.remove(kill)
    return False


async def small_canary(site):
    old, new = (
        manifest(role(replicas=2, pod=pod_template(e), update={"partition": 1})) for e in ("a:1", "a:2")
    )
    await site.theirs.add(new, earlier=[old["spec"]], old={"engine": 1}, history=False)
    await site.fake.advance(5)
    return as_upstream_sees(site.fake), site.running()


WRITES = 31
"""Those of a takeover of `small_canary`."""


async def test_the_kills_below_cover_every_write(site):
    await small_canary(site)
    await site.adopt()
    assert len(site.writes()) == WRITES


@pytest.mark.parametrize("writes", range(WRITES))
async def test_a_takeover_that_was_killed_can_be_finished_and_then_undone(site, fake, writes):
    before, running = await small_canary(site)
    assert await is_killed(site, site.adopt, writes)
    await site.adopt()
    await site.run_operator()
    assert site.running() == running
    assert len(fake.names("controllerrevisions")) == 2  # the held instance's own template is one
    await site.operator.kill()
    await site.undo()
    assert as_upstream_sees(fake) == before and site.running() == running


async def test_a_takeover_that_was_killed_can_be_undone_by_runs_that_are_killed_too(site, fake):
    before, running = await small_canary(site)
    for writes in range(1, WRITES - 1):  # the CRD of Surges stays after the first
        site.file.unlink(missing_ok=True)
        assert await is_killed(site, site.adopt, writes)
        # Each run repeats the writes that are harmless to repeat, and gets one further.
        for allowed in range(100) if writes == WRITES - 2 else [100]:
            if not await is_killed(site, site.undo, allowed):
                break
        assert as_upstream_sees(fake) == before and site.running() == running
    assert "upstream's already" in await site.refusal(site.undo())
