"""The workload of a story: a few settings, the manifests that they stand for, and its owner's edits."""

import json
from dataclasses import dataclass, replace

from tests.simulation.world.cluster import GROUPS, POLICIES, SETS
from tests.simulation.world.nodes import GPU, UNREACHABLE
from tests.support.racks import BLOCK, RACK
from understudy.controllers.api import controls, labels
from understudy.controllers.api.controls import PRE_PULL
from understudy.controllers.api.digests import digest
from understudy.controllers.api.group import API_VERSION
from understudy.controllers.api.group_status import KEEP_FAILED, PROGRESS_DEADLINE, UNREADY_DEADLINE
from understudy.controllers.api.surge import OPT_IN

NAME = "g"
MOST_GROUPS = 6
RELEASE = "sim.understudy.dev/release"
"""A label that names all that a role's pods are built from, so that checks need not trust revision hashes."""
CONSTRAINTS = "sim.understudy.dev/constraints"
"""An annotation for checks: `rack` and `block` for those required levels, `near` for a preferred block."""
BAD_IMAGES = ("never-ready", "unpullable", "crash-loop")
MATCHING = {"rollingUpdate": {"matchRevisions": True}}


@dataclass(frozen=True)
class Role:
    replicas: int = 2
    size: int = 1
    components: str = ""
    """Empty for a leader and workers, or else `parallel` or `ordered`."""
    stateless: bool = False
    sidecar: bool = False
    """The engine has a second part, a native sidecar that holds the GPU."""
    probed: bool = False
    routes: bool = False
    """Its containers have the flag of a router that watches pods and ignores their readiness gates."""
    image: str = "1"
    worker_image: str = ""
    version: int = 1
    """A change needs new pods, unlike one of an image."""
    worker_version: int = 0
    label: int = 0
    """A change restarts nothing."""
    update: str = "InPlaceIfPossible"
    unavailable: int | str | None = 1
    surge: int | str | None = 0
    """None leaves the field out."""
    partition: int = 0
    paused: bool = False
    grace: int = 0
    min_ready: int = 0
    ordered: bool = False
    rebuilds: bool = True
    backoff: int = 30
    toleration: int = 0
    """Seconds on an unreachable node. 0 leaves Kubernetes' default."""
    needs: str = ""
    """The names of roles, which are single letters."""
    peers: str = ""
    """For a matched role: a digest of all the roles' releases, since a change to any replaces its pods."""
    adapter: bool = False
    drafted: bool = False
    """It has a field of one of upstream's drafts."""
    excluded: str = ""
    """The value of `excluded-ordinals`."""
    pack: str = ""
    """Whether one rack for each instance is `required` or `preferred`."""
    colocated: str = ""
    """The same for one block for the whole group. The workload sets it."""
    mistake: str = ""
    """`template` is refused by the API server, and `reference` by the operator."""

    @property
    def release(self):
        shape = f"{self.size}{self.components[:1]}{'x' * self.stateless}{'m' * (self.mistake == 'template')}"
        shape += "t" * bool(self.toleration) + "c" * self.sidecar + "q" * self.probed + "w" * self.routes
        shape += {"required": "R", "preferred": "P", "": ""}[self.pack]
        image = "_".join(filter(None, (self.image, self.worker_image)))
        return f"{image}.v{self.version}{self.worker_version}{self.label}.s{shape}"

    def mended(self):
        """With nothing left that would keep it from rolling out."""
        return replace(
            self,
            image="fixed" if self.image in BAD_IMAGES else self.image,
            worker_image="" if self.worker_image in BAD_IMAGES else self.worker_image,
            update=self.update.replace("InPlaceOnly", "InPlaceIfPossible"),
            partition=0,
            paused=False,
            mistake="",
            drafted=False,
        )


class Workload:
    """One group, or a set of them."""

    def __init__(
        self,
        cluster,
        roles,
        *,
        groups=None,
        groups_unavailable=1,
        strategy=None,
        policy=None,
        colocated="",
        **annotated,
    ):
        self.colocated = colocated
        self.roles = {name: Role(**settings) for name, settings in roles.items()}
        self.groups = groups
        """The size of the set, or None for a lone group."""
        self.groups_unavailable = groups_unavailable
        self.strategy = strategy or {}
        """The rest of the set's `rolloutStrategy`."""
        self.annotated = annotated
        self.matched = list(roles) if policy == MATCHING else []
        self.history = []
        """The roles as they were before each edit."""
        self._cluster = cluster
        self._applied = None
        self.coordinate(policy)

    @property
    def plural(self):
        return GROUPS if self.groups is None else SETS

    @property
    def stored(self):
        return self._cluster.get(self.plural, NAME)

    def edit(self, names, **changes):
        self.history.append(dict(self.roles))
        for name in self.roles.keys() & set(names):
            self.roles[name] = replace(self.roles[name], **changes)
        self.apply()

    def apply(self):
        document = self._manifest()
        if self.stored is None:
            self._cluster.objects.create(document)
        elif document != self._applied:
            given = self.stored.meta.get("annotations", {})
            annotations = {key: given[key] for key in controls.ALL if key in given}
            changes = [
                {"op": "add", "path": "/spec", "value": document["spec"]},
                {
                    "op": "add",
                    "path": "/metadata/annotations",
                    "value": annotations | document["metadata"]["annotations"],
                },
            ]
            self._cluster.objects.patch(self.plural, NAME, changes)
        self._applied = document

    def coordinate(self, strategy):
        self.policy = strategy
        rule = {"name": "rule", "roles": self.matched or list(self.roles), "strategy": strategy}
        near = {"scheduling": {"topologyConstraint": {"pack": {self.colocated: BLOCK}}}}
        colocation = [{"name": "near", "roles": list("abc"), "strategy": near}] if self.colocated else []
        self._set_rules(NAME, [rule] * bool(strategy) + colocation)
        for index in range(MOST_GROUPS) if self.colocated and self.groups is not None else ():
            self._set_rules(f"{NAME}-{index}", colocation)

    def _set_rules(self, name, rules):
        objects, exists = self._cluster.objects, self._cluster.get(POLICIES, name)
        if rules and exists:
            objects.patch(POLICIES, name, {"spec": {"policies": rules}})
        elif rules:
            objects.create(
                _object("CoordinatedPolicy", {"policies": rules}, {}) | {"metadata": {"name": name}}
            )
        elif exists:
            objects.delete(POLICIES, name)

    def _manifest(self):
        peers = digest({name: role.release for name, role in self.roles.items()}) if self.matched else ""
        roles = {
            name: replace(role, peers=peers, colocated=self.colocated) for name, role in self.roles.items()
        }
        group = group_manifest(roles, **self.annotated)
        if self.groups is None:
            return group
        spec = {
            "replicas": self.groups,
            "rolloutStrategy": {"maxUnavailable": self.groups_unavailable} | self.strategy,
            "groupTemplate": {"annotations": group["metadata"]["annotations"], "spec": group["spec"]},
        }
        return _object("RoleBasedGroupSet", spec, {})


def group_manifest(
    roles, *, gang=False, opted_in=False, deadline=0, pre_pull=False, unready_deadline=0, keep_failed=0
):
    annotations = {
        labels.GANG: gang and "true",
        OPT_IN: opted_in and "enabled",
        PRE_PULL: pre_pull and "true",
        UNREADY_DEADLINE: unready_deadline and f"{unready_deadline}s",
        KEEP_FAILED: keep_failed and f"{keep_failed}s",
        PROGRESS_DEADLINE: deadline and f"{deadline}s",
    }
    spec = {"roles": [_role(name, role, roles) for name, role in roles.items()]}
    return _object("RoleBasedGroup", spec, {key: value for key, value in annotations.items() if value})


def _object(kind, spec, annotations):
    metadata = {"name": NAME, "annotations": annotations}
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}


def _role(name, role, roles):
    update = {
        **({"type": role.update} if role.update else {}),
        "maxUnavailable": role.unavailable,
        "maxSurge": role.surge,
        "partition": role.partition,
        "paused": role.paused,
        "inPlaceUpdateStrategy": {"gracePeriodSeconds": role.grace},
    }
    needs = [each for each in role.needs if each in roles]
    annotations = {
        labels.INSTANCE_PATTERN: role.stateless and "Stateless",
        labels.EXCLUDED_ORDINALS: role.excluded,
    }
    return {
        "name": name,
        "replicas": role.replicas,
        "annotations": {key: value for key, value in annotations.items() if value},
        "dependencies": ["nothing"] if role.mistake == "reference" else needs,
        "rolloutStrategy": {
            "rollingUpdate": {key: value for key, value in update.items() if value is not None}
        },
        "minReadySeconds": role.min_ready,
        "podManagementPolicy": "OrderedReady" if role.ordered else "Parallel",
        "scalingAdapter": {"enable": role.adapter},
        **({"instanceTopologyConstraint": {"pack": {role.pack: RACK}}} if role.pack else {}),
        **({"lifecycle": {"preDelete": {}}} if role.drafted else {}),
        **_pattern(role),
    }


def _pattern(role):
    lead = _template(role, engine_of(role, is_lead=True))
    if role.size == 1:
        return {"standalonePattern": {"template": lead}}
    worker = _template(role, engine_of(role, is_lead=False))
    restart = {
        "type": "RecreateRoleInstanceOnPodRestart" if role.rebuilds else "None",
        "baseDelaySeconds": role.backoff,
        "maxDelaySeconds": 4 * role.backoff,
    }
    if not role.components:
        pattern = {"size": role.size, "template": lead, "workerTemplatePatch": worker}
        return {"leaderWorkerPattern": pattern | {"restartPolicyConfig": restart}}
    shards = {"name": "shard", "size": role.size - 1, "template": worker}
    if role.components == "ordered":
        shards["annotations"] = {labels.COMPONENT_DEPENDS_ON: json.dumps({"startAfter": ["head"]})}
    components = [{"name": "head", "template": lead}, shards]
    return {"customComponentsPattern": {"components": components, "restartPolicyConfig": restart}}


def engine_of(role, *, is_lead):
    image = role.image if is_lead else role.worker_image or role.image
    version = role.version if is_lead else f"{role.version}.{role.worker_version}"
    return {"name": "engine", "image": f"engine:{image}", "args": [f"--version={version}"]}


def _template(role, engine):
    gpu = {"resources": {"limits": {GPU: "1"}}}
    engine |= {"readinessProbe": {"tcpSocket": {"port": 80}}} if role.probed else {}
    engine |= {"command": ["router", "--service-discovery"]} if role.routes else {}
    spec = {"containers": [engine if role.sidecar else engine | gpu]}
    if role.sidecar:
        spec["initContainers"] = [{"name": "sidecar", "image": "sidecar:1", "restartPolicy": "Always", **gpu}]
    if role.toleration:
        toleration = {"key": UNREACHABLE, "operator": "Exists", "effect": "NoExecute"}
        spec["tolerations"] = [toleration | {"tolerationSeconds": role.toleration}]
    if role.mistake == "template":
        spec["containers"].append({"name": "forgot-the-image"})
    metadata = {"labels": {RELEASE: role.release + role.peers}}
    if role.pack or role.colocated:
        shared = {"required": "block", "preferred": "near", "": ""}[role.colocated]
        metadata["annotations"] = {CONSTRAINTS: f"{'rack' * (role.pack == 'required')} {shared}"}
    return {"metadata": metadata, "spec": spec}
