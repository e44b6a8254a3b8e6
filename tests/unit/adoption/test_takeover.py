"""`understudy adopt`, and what the operator then makes of the cluster."""

import json
import stat

import msgspec
import pytest

from bench.upstream import Upstream
from tests.support.groups import GROUPS, pod_template, role
from tests.support.scaling import ADAPTERS, adapter
from tests.support.specs import manifest, variables
from tests.support.upstream import add_canary, add_everything, canary, wired
from understudy.adoption import upstream
from understudy.controllers.api import controls, labels
from understudy.controllers.api.group import API_VERSION, RoleBasedGroup
from understudy.controllers.api.podgroup import CoschedulingPodGroup
from understudy.controllers.api.profile import ProfileSpec
from understudy.runtime.errors import SetupError
from understudy.runtime.kube.transport import Response
from understudy.runtime.testing.recorder import is_serving


def image(pod):
    return pod["spec"]["containers"][0]["image"]


def test_a_roles_hash_is_the_one_that_upstream_gave():
    container = {
        "env": [{"name": "V", "value": "1"}],
        "image": "engine:2",
        "name": "main",
        "ports": [{"containerPort": 80, "protocol": "TCP"}],
        "resources": {"requests": {"cpu": "10m"}},
    }
    spec = {"containers": [container], "nodeSelector": {"pool": "sim"}, "terminationGracePeriodSeconds": 1}
    pattern = {"size": 2, "template": {"metadata": {}, "spec": spec}}
    stored = {
        "leaderWorkerPattern": pattern,
        "name": "engine",
        "podManagementPolicy": "Parallel",
        "replicas": None,
    }
    assert upstream.role_hash({"roleTemplates": []}, stored) == "5d7fb76ddf"


async def test_no_pod_restarts_and_all_goes_with_its_group(site, fake):
    await add_everything(site.theirs, site.store)
    await fake.advance(5)
    fake.crash("wired-parts-0-hand-0")
    await fake.advance(30)
    before = site.running()
    printed = await site.adopt()
    assert "default/canary: keeps 9 pods" in printed
    assert "role engine: 2 of 3 instances are on an earlier template; the partition holds" in printed
    assert stat.S_IMODE(site.file.stat().st_mode) == 0o600
    fake.forget_requests()
    await site.run_operator()
    assert site.running() == before and all(map(is_serving, site.pods().values()))
    written = [call.name for call in fake.writes("pods") if "dryRun" not in call.request.params]
    assert written == ["fleet-0-engine-0-0"]  # it is labelled as the pod that stands for its group in the set
    assert all(group.status.is_true("Ready") for group in fake.list(RoleBasedGroup))
    assert site.pods()["canary-engine-0-1"]["metadata"]["labels"][labels.INSTANCE_INDEX] == "0"
    assert "Nothing to adopt" in await site.adopt()

    fake.patch(ADAPTERS, "wired-web", {"spec": {"replicas": 3}})
    await fake.advance(10)
    assert (
        "wired-web-2" in site.pods()
        and "wired-web-2" in fake.get("configmaps", "wired")["data"]["config.yaml"]
    )
    fake.delete("rolebasedgroupsets", "fleet")
    for name in ("canary", "wired"):
        fake.delete(GROUPS, name)
    await fake.advance(60)
    kinds = (
        "pods",
        "services",
        "configmaps",
        "controllerrevisions",
        ADAPTERS,
        "validatingwebhookconfigurations",
    )
    assert [name for kind in kinds for name in fake.names(kind)] == ["understudy-keep-crds"]


@pytest.mark.parametrize("history", [True, False])
async def test_a_held_instance_is_rebuilt_on_its_own_template_and_the_rollout_can_end(site, fake, history):
    await add_canary(site.theirs, history=history)
    await site.adopt()
    await site.run_operator()
    before = site.running()
    fake.delete("pods", "canary-engine-0-1")
    await fake.advance(60)
    pods = site.pods()
    assert [image(pods[f"canary-engine-{n}-1"]) for n in range(3)] == ["engine:1", "engine:1", "engine:2"]
    assert site.running()["canary-engine-0-0"] != before["canary-engine-0-0"]
    assert variables(pods["canary-engine-0-0"])["RBG_ROLE_INSTANCE_NAME"] == "canary-engine-0"

    fake.patch(GROUPS, "canary", {"spec": canary(partition=0)["spec"]})
    await fake.advance(300)
    pods, now = site.pods(), site.running()
    assert all(map(is_serving, pods.values()))
    assert {image(pod) for name, pod in pods.items() if "engine" in name} == {"engine:2"}
    assert {variables(pod)["VERSION"] for name, pod in pods.items() if "free" in name} == {"2"}
    assert [now[name] == before[name] for name in ("canary-engine-2-0", "canary-free-zzzzd")] == [True, True]


async def test_a_rollout_goes_on_in_place_through_upstreams_gates(site, fake):
    old, new = (manifest(role(replicas=2, pod=pod_template(each))) for each in ("engine:1", "engine:2"))
    await site.theirs.add(new, earlier=[old["spec"]], old={"engine": 1})
    assert "1 of 2 instances are on an earlier template; the rollout goes on" in await site.adopt()
    before = site.running()
    await site.run_operator()
    assert site.running() == before | {"demo-engine-0": (before["demo-engine-0"][0], 1)}
    assert all(is_serving(pod) and image(pod) == "engine:2" for pod in site.pods().values())


@pytest.mark.parametrize("edit", [{"image": "engine:2"}, {"securityContext": {"runAsUser": 0}}])
async def test_an_edit_that_upstream_never_acted_on_is_rolled_out(site, fake, edit):
    await site.theirs.add(manifest(role()))
    fake.patch(GROUPS, "demo", {"spec": manifest(role(pod=pod_template(**edit)))["spec"]})
    await site.adopt()
    await site.run_operator()
    assert edit.items() <= site.pods()["demo-engine-0"]["spec"]["containers"][0].items()


@pytest.mark.parametrize(("strategy", "sidecar"), [("RollingUpdate", "side:2"), ("NoUpdate", "side:1")])
async def test_a_profile_that_was_edited_rolls_only_if_it_says_so(site, fake, strategy, sidecar):
    def profile(image):
        return {"updateStrategy": strategy, "containers": [{"name": "side", "image": image}]}

    kind = {"apiVersion": API_VERSION, "kind": "ClusterEngineRuntimeProfile"}
    fake.create(kind | {"metadata": {"name": "side"}, "spec": profile("side:2")})
    theirs = Upstream(site.store, {"side": msgspec.convert(profile("side:1"), ProfileSpec)})
    await theirs.add(manifest(role(engineRuntimes=[{"profileName": "side"}])))
    await site.adopt()
    await site.run_operator()
    assert site.pods()["demo-engine-0"]["spec"]["containers"][1]["image"] == sidecar


async def test_ports_outlive_the_pods_that_upstream_gave_them_to(site, fake):
    group = wired()
    group["spec"]["roles"][0]["customComponentsPattern"]["restartPolicy"] = "None"
    await site.theirs.add(group)
    given = fake.get("roleinstances", "wired-parts-1")["metadata"]["annotations"]
    assert "--start-port" in await site.adopt()
    await site.run_operator()
    fake.delete("pods", "wired-parts-1-head-0")
    await fake.advance(30)
    found = variables(site.pods()["wired-parts-1-head-0"])
    assert (found["RPC"], found["SHARED"]) == (given["wired-parts-1-head-0.rpc"], given["head.shared"])


async def test_a_pod_group_is_kept(site, fake):
    fake.install(CoschedulingPodGroup)
    await site.theirs.add(manifest(role(size=2), annotations={labels.GANG: "true"}))
    owner = msgspec.to_builtins(fake.get(RoleBasedGroup, "demo").as_owner())
    metadata = {"name": "demo", "ownerReferences": [owner]}
    made = fake.create(
        CoschedulingPodGroup.resource.type_fields | {"metadata": metadata, "spec": {"minMember": 2}}
    )
    await site.adopt()
    await site.run_operator()
    fake.patch(GROUPS, "demo", {"spec": manifest(role(replicas=2, size=2))["spec"]})
    await fake.advance(30)
    assert fake.get(CoschedulingPodGroup, "demo").metadata.uid == made["metadata"]["uid"]
    assert fake.get(RoleBasedGroup, "demo").status.is_true("Ready")


async def test_a_deprecated_role_is_named_and_left_alone_while_the_others_heal(site, fake):
    legacy = role("old", annotations={labels.WORKLOAD_TYPE: "apps/v1/StatefulSet"})
    await site.theirs.add(manifest(legacy, role(dependencies=["old"])))
    assert "role old is left running under its StatefulSet" in await site.adopt()
    await site.run_operator()
    fake.delete("pods", "demo-engine-0")
    await fake.advance(30)
    assert list(site.pods()) == ["demo-engine-0"]
    assert fake.get("configmaps", "demo")["data"] == {"config.yaml": "theirs"}
    assert fake.get(RoleBasedGroup, "demo").status.condition("Stalled").reason == "DeprecatedWorkloadType"

    fake.patch(GROUPS, "demo", {"spec": manifest(role("old"), role(dependencies=["old"]))["spec"]})
    await fake.advance(30)
    file = fake.get("configmaps", "demo")
    assert (
        "demo-old-0" in file["data"]["config.yaml"]
        and labels.KEPT_FILE not in file["metadata"]["annotations"]
    )


async def test_a_restart_that_upstreams_update_has_yet_to_cause_is_no_crash(site, fake):
    await site.theirs.add(manifest(role(size=2)))
    await fake.advance(5)
    image_id = site.pods()["demo-engine-0-1"]["status"]["containerStatuses"][0]["imageID"]
    state = {
        "updateTimestamp": fake.clock.now().isoformat(),
        "lastContainerStatuses": {"main": {"imageID": image_id}},
    }
    fake.patch(
        "pods", "demo-engine-0-1", {"metadata": {"annotations": {upstream.UPDATE_STATE: json.dumps(state)}}}
    )
    shut = {"status": {"conditions": [{"type": labels.IN_PLACE_READY_GATE, "status": "False"}]}}
    fake.patch("pods", "demo-engine-0-1", shut, subresource="status", strategic=True)
    await site.adopt()
    fake.crash("demo-engine-0-1")
    await fake.advance(30)
    before = site.running()
    await site.run_operator()
    assert site.running() == before and all(map(is_serving, site.pods().values()))


def _deployment(fake):
    metadata = {"name": "manager", "labels": dict([upstream.CONTROLLER_LABEL])}
    fake.create({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {}})


def _lease(fake):
    spec = {"holderIdentity": "a", "leaseDurationSeconds": 15, "renewTime": fake.clock.now().isoformat()}
    metadata = {"name": "rbg-controller"}
    fake.create({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec})


def _role(**fields):
    return lambda fake: fake.patch(GROUPS, "demo", {"spec": manifest(role("web", **fields))["spec"]})


def _annotated(key, value):
    return lambda fake: fake.patch(GROUPS, "demo", {"metadata": {"annotations": {key: value}}})


def _grace(fake):
    fake.patch("pods", "demo-web-0", {"metadata": {"annotations": {upstream.UPDATE_GRACE: "{}"}}})


def _other_pattern(fake):
    found = {upstream.ROLE_TYPE: "LeaderWorkerSet", labels.REVISION: "earlier"}
    fake.patch("roleinstances", "demo-web-0", {"metadata": {"labels": found}})


def _old_service(fake):
    service = fake.get("services", "s-demo-web")
    kept = {key: service["metadata"][key] for key in ("labels", "ownerReferences")}
    fake.create(service | {"metadata": kept | {"name": "demo-web"}})


@pytest.mark.parametrize(
    ("arrange", "said"),
    [
        (_deployment, "kubectl -n default scale deployment manager --replicas=0"),
        (_lease, "Lease default/rbg-controller is held"),
        (_role(novelty=1), "does not fit our schema at spec.roles[0].novelty"),
        (_role(replicas="many"), "RoleBasedGroup default/demo does not fit our schema"),
        (
            _role(dependencies=["nobody"]),
            'it would stall at spec.roles[0].dependencies[0]: there is no role "nobody"',
        ),
        (_annotated(controls.SUSPENDED, "true"), "which upstream ignores, would stop its pods"),
        (_annotated(controls.RESTART, "2030-01-31T09:00:00Z"), "would restart its pods"),
        (_grace, "pod demo-web-0 is in the grace period"),
        (_other_pattern, "has a stored template that does not fit"),
        (_old_service, "Service demo-web has the name of an older release"),
        (
            lambda fake: fake.patch("services", "s-demo-web", {"spec": {"ports": [{"port": 80}]}}),
            "lose port 80",
        ),
        (lambda fake: fake.create(adapter("mine", replicas=0)), "would scale role web from 1 to 0"),
        (
            lambda fake: fake.patch("roleinstancesets", "demo-web", {"metadata": {"ownerReferences": None}}),
            "RoleInstanceSet default/demo-web is in no group",
        ),
    ],
)
async def test_it_refuses_with_nothing_changed(site, fake, arrange, said):
    await site.theirs.add(manifest(role("web")))
    arrange(fake)
    assert said in await site.refusal(site.adopt())
    assert not site.file.exists()


async def test_a_group_that_never_started_holds_nothing_up(site, fake):
    fake.create(manifest(role(dependencies=["nobody"])))
    printed = await site.adopt()
    assert "it would stall at" in printed and "Adopted" in printed


async def test_a_proxys_404_is_not_taken_for_a_pod_that_has_gone(site, fake):
    await site.theirs.add(manifest(role()))
    send, lies = site.send, [Response(404, b"no such backend")]

    async def through_proxy(request):
        return lies.pop() if lies and request.path.endswith("/demo-engine-0") else await send(request)

    site.send = through_proxy
    await site.adopt()
    await fake.advance(10)
    assert not lies and list(site.pods()) == ["demo-engine-0"]


async def test_a_dry_run_and_a_no_change_nothing(site, fake, monkeypatch):
    await site.theirs.add(manifest(role()))
    assert "keeps 1 pod" in await site.adopt(dry_run=True, yes=False)
    assert not site.writes()
    monkeypatch.setattr("builtins.input", lambda prompt: "n")
    assert "not agreed to" in await site.refusal(site.adopt(yes=False))
    assert not site.file.exists()


async def test_it_looks_again_after_the_answer(site, fake, monkeypatch):
    await site.theirs.add(manifest(role()))
    monkeypatch.setattr("builtins.input", lambda prompt: _deployment(fake) or "y")
    assert "controller is running" in await site.refusal(site.adopt(yes=False))


async def test_nothing_is_changed_unless_the_file_can_be_saved(site, tmp_path):
    await site.theirs.add(manifest(role()))
    site.file.write_text("my notes")
    assert "is not a whole file from" in await site.refusal(site.adopt())
    assert site.file.read_text() == "my notes"
    site.file = tmp_path / "nowhere" / "saved.json"
    assert "cannot save" in await site.refusal(site.adopt())


async def test_a_run_whose_file_is_lost_can_still_be_finished(site, fake):
    await add_canary(site.theirs)
    with (
        fake.faults.refuse(409, verb="patch", name="canary-engine-1-0", times=None),
        pytest.raises(SetupError),
    ):
        await site.adopt()
    before = site.running()
    site.file.unlink()
    await site.adopt()
    assert "give the one that the first run saved" in await site.refusal(site.undo())
    await site.run_operator()
    assert site.running() == before


@pytest.mark.parametrize(("size", "stuck"), [(1, "demo-engine-0"), (2, "demo-engine-0-1")])
async def test_a_stuck_pod_whose_instance_upstream_has_deleted_gets_a_stand_in(site, fake, size, stuck):
    await site.theirs.add(manifest(role(replicas=2, size=size)))
    await fake.advance(5)
    fake.patch("pods", stuck, {"metadata": {"finalizers": ["example.com/held"]}})
    fake.delete("roleinstances", "demo-engine-0")
    printed = await site.adopt()
    await site.run_operator()
    await fake.advance(120)
    assert sum(map(is_serving, (e for name, e in site.pods().items() if name != stuck))) == 2 * size
    assert fake.get(RoleBasedGroup, "demo").status.condition("Stalled").reason == "PodStuckTerminating"
    assert f"keeps {size} pod" in printed

    fake.patch("pods", stuck, {"metadata": {"finalizers": None}})
    await fake.advance(120)
    assert stuck in site.pods() and len(site.pods()) == 2 * size
    assert fake.get(RoleBasedGroup, "demo").status.is_true("Ready")


@pytest.mark.parametrize("dry_run", [True, False])
@pytest.mark.parametrize(
    ("write", "said"),
    [
        ({"verb": "create", "kind": "controllerrevisions"}, "ControllerRevision default/demo-"),
        ({"verb": "delete", "kind": "controllerrevisions"}, "ControllerRevision default/demo-"),
        ({"verb": "patch", "kind": "services"}, "Service default/s-demo-"),
        ({"verb": "patch", "kind": "configmaps"}, "ConfigMap default/demo"),
        ({"verb": "patch", "name": "demo-web-0"}, "Pod default/demo-web-0"),
    ],
)
async def test_a_write_that_would_be_refused_is_found_before_the_first(site, fake, write, said, dry_run):
    await site.theirs.add(manifest(role(replicas=2), role("web")))
    with fake.faults.refuse(403, "against policy", times=None, **write):
        refusal = await site.refusal(site.adopt(dry_run=dry_run))
    assert said in refusal and "against policy" in refusal and not site.file.exists()
