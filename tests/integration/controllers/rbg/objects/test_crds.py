"""What the API server itself refuses, with no operator running."""

from tests.support import ApiError, template
from tests.support.specs import component, custom, leader_worker, manifest, standalone
from understudy.controllers.api.group import API_VERSION

BOTH_POLICIES = 'supported values: "None", "RecreateRoleInstanceOnPodRestart"'
IMAGES = {"imagePreload": {"images": ["engine:1"]}}


def other(kind, **spec):
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": "demo"}, "spec": spec}


def budget(**fields):
    return manifest(standalone(rolloutStrategy={"rollingUpdate": fields}))


def warmup(**spec):
    return other("RoleBasedGroupWarmup", **spec)


REFUSED = [
    (manifest(leader_worker(pattern={"restartPolicy": "RecreateRBGOnPodRestart"})), BOTH_POLICIES),
    (
        manifest(leader_worker(pattern={"restartPolicyConfig": {"type": "RecreateRBGOnPodRestart"}})),
        BOTH_POLICIES,
    ),
    (
        manifest(leader_worker(pattern={"restartPolicyConfig": {"maxDelaySeconds": 5}})),
        "below baseDelaySeconds",
    ),
    (manifest(), "at least 1 items"),
    (manifest(*(standalone(f"r{n}") for n in range(65))), "at most 64"),
    (manifest(standalone(), standalone()), "Duplicate value"),
    (manifest(standalone("Web")), "spec.roles[0].name"),
    (manifest(standalone(), name="llama-3.1"), "must be a DNS label"),
    (manifest(standalone("r" * 31), name="g" * 30), "60 characters together"),
    (manifest({"name": "web"}), "exactly one of standalonePattern"),
    (manifest(standalone() | leader_worker()), "exactly one of standalonePattern"),
    (
        manifest(leader_worker(pattern={"templateRef": {"name": "a"}})),
        "exactly one of template and templateRef",
    ),
    (manifest(standalone(replicas=-1)), "greater than or equal to 0"),
    (manifest(standalone(replicas=10_001)), "less than or equal to 10000"),
    (manifest(leader_worker(size=1025)), "less than or equal to 1024"),
    (manifest(custom("r", component("a"), component("a"))), "Duplicate value"),
    (manifest(standalone(replica=2)), 'unknown field "spec.roles[0].replica"'),
    (budget(maxSurge="ten"), "maxSurge in body should match"),
    (budget(maxUnavailable=-1), "greater than or equal to 0"),
    (budget(type="Recreate"), '"RecreatePod"'),
    (other("RoleBasedGroupSet", groupTemplate={"spec": {"roles": [{"name": "web"}]}}), "exactly one of"),
    (other("RoleBasedGroupScalingAdapter", replicas=1), "scaleTargetRef: Required"),
    (other("CoordinatedPolicy", policies=[{"name": "a", "roles": [], "strategy": {}}]), "at least 1 items"),
    (other("ClusterEngineRuntimeProfile", updateStrategy="Always"), '"NoUpdate", "RollingUpdate"'),
    (warmup(), "exactly one of targetNodes"),
    (warmup(targetNodes=IMAGES), "exactly one of nodeNames"),
    (warmup(targetRoleBasedGroup={"name": "a", "roles": {"web": {}}}), "set imagePreload"),
]


async def test_the_crds_refuse_bad_specs_and_say_why(new_tenant):
    tenant = await new_tenant(nodes=0)

    async def answer(body):
        try:
            return f"accepted {await tenant.create(body, dryRun='All', fieldValidation='Strict')}"
        except ApiError as error:
            return error.message

    answers = [(words, await answer(body)) for body, words in REFUSED]
    assert [(words, given) for words, given in answers if words not in given] == []


async def test_a_group_is_stored_with_its_templates_whole_and_shown_by_role(new_tenant):
    tenant = await new_tenant(nodes=0)
    pod = template(fieldOfALaterRelease={"a": [1]})
    patch = {"spec": {"nodeSelector": None, "containers": [{"name": "main", "$patch": "delete"}]}}
    role = leader_worker(pattern={"template": pod, "workerTemplatePatch": patch})
    stored = await tenant.create(manifest(role | {"rolloutStrategy": {"rollingUpdate": {"maxSurge": "25%"}}}))
    assert stored["status"] == {"observedGeneration": -1}
    [role] = stored["spec"]["roles"]
    assert role["replicas"] == 1 and "maxUnavailable" not in role["rolloutStrategy"]["rollingUpdate"]
    assert (role["leaderWorkerPattern"]["template"], role["leaderWorkerPattern"]["workerTemplatePatch"]) == (
        pod,
        patch,
    )

    conditions = [
        {"type": "Ready", "status": "False"},
        {"type": "Stalled", "status": "True", "message": "why"},
    ]
    status = {"state": "Down", "readyInstances": "engine 0/1", "conditions": conditions}
    await tenant.patch("rolebasedgroups/status", "demo", {"status": status})
    header, row = (line.split() for line in (await tenant.kubectl("get", "rbg")).splitlines())
    assert header == ["NAME", "READY", "STATE", "INSTANCES", "STALLED", "AGE"]
    assert row[:-1] == ["demo", "False", "Down", "engine", "0/1", "why"]
