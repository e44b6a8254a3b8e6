"""Objects of the shape that sgl-project/rbg v0.8 stores, for adopting a cluster without running it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import msgspec

from understudy.adoption import upstream
from understudy.adoption.survey import SHARED, Webhooks
from understudy.controllers.api import labels, names
from understudy.controllers.api.digests import digest
from understudy.controllers.api.group import API_VERSION, GroupSpec
from understudy.controllers.api.profile import ProfileSpec
from understudy.controllers.rbg.template import roles
from understudy.controllers.rbg.template.blueprint import Blueprint, Part
from understudy.runtime.objects import Json
from understudy.runtime.testing.fake.kinds import schemaless_definition

Store = Callable[[Json], Awaitable[Json]]
"""Creates an object, gives it its status, and returns it."""

_TYPES = {"standalone": "PodTemplate", "leaderWorker": "LeaderWorkerSet", "customComponents": "Components"}
_FIRST_PORT = 30_000


def crds() -> list[Json]:
    made = [schemaless_definition(kind.resource) for kind in (*SHARED, *upstream.OWN_KINDS)]
    for crd in made:
        crd["metadata"]["annotations"] = {"controller-gen.kubebuilder.io/version": "v0.17.2"}
    return made


def webhooks(url: str) -> Json:
    def hook(kind: str) -> Json:
        rule = {"apiGroups": [upstream.GROUP], "apiVersions": [upstream.VERSION], "resources": [f"{kind}s"]}
        return {
            "name": f"v{kind}.kb.io",
            "clientConfig": {"url": url},
            "rules": [rule | {"operations": ["CREATE", "UPDATE"]}],
            "failurePolicy": "Fail",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }

    return Webhooks.resource.type_fields | {
        "metadata": {"name": "rbgs-validating-webhook-configuration"},
        "webhooks": [hook("rolebasedgroup"), hook("rolebasedgroupset")],
    }


def through_go(value: Any) -> Any:
    """What is left of a value once Go's types have held it."""
    if isinstance(value, list):
        return [through_go(each) for each in value]
    if not isinstance(value, dict):
        return value
    kept = {key: through_go(each) for key, each in value.items() if (key, each) != ("tty", False)}
    return {"resources": {}} | kept if "image" in kept else kept


class Upstream:
    """Stores what upstream's controller would have made."""

    def __init__(self, store: Store, profiles: Mapping[str, ProfileSpec] = {}) -> None:
        self._store, self._profiles = store, profiles
        self._next_port = _FIRST_PORT

    async def add(
        self,
        manifest: Json,
        *,
        earlier: Sequence[Json] = (),
        old: Mapping[str, int] = {},
        history: bool = True,
    ) -> None:
        """A group that had the `earlier` specs. So many instances of a role as `old` says have the last.

        Without `history`, the earlier specs' revisions have expired.
        """
        group = await self._store(manifest)
        name, specs = group["metadata"]["name"], [*earlier, manifest["spec"]]
        for number, spec in enumerate(specs, 1):
            if history or number == len(specs):
                data = {"spec": {key: [{"$patch": "replace"}, *each] for key, each in _stored(spec).items()}}
                found = {labels.GROUP_NAME: name, labels.GROUP_REVISION: digest(data)}
                await self._revision(f"{name}-{digest(data)}-{number}", group, found, data, number)
        await self._store(_owned("v1", "ConfigMap", name, group, {}) | {"data": {"config.yaml": "theirs"}})
        for role in manifest["spec"]["roles"]:
            if labels.WORKLOAD_TYPE not in role.get("annotations", {}):
                await self._role(group, role, specs, old.get(role["name"], 0))

    async def _role(self, group: Json, role: Json, specs: Sequence[Json], old: int) -> None:
        namespace, name = group["metadata"]["namespace"], group["metadata"]["name"]
        own, replicas = names.role_labels(namespace, name, role["name"]), role.get("replicas", 1)
        versions = [self._blueprint(spec, role["name"]) for spec in specs[-2 if old else -1 :]]
        stored = _stored(specs[-1])
        role_hash = upstream.role_hash(stored, next(r for r in stored["roles"] if r["name"] == role["name"]))
        found = own | {upstream.ROLE_TYPE: _TYPES[versions[-1].pattern]}
        found[upstream.ROLE_REVISION + role["name"]] = role_hash
        prefix = f"{name}-{role['name']}"
        status = {"observedGeneration": 1, "updateRevision": f"{prefix}-{versions[-1].revision}"}
        instances = await self._store(
            _owned(API_VERSION, "RoleInstanceSet", prefix, group, found)
            | {"spec": {"replicas": replicas}, "status": status}
        )
        await self._revision(status["updateRevision"], instances, own, {"spec": {}})
        selector = {key: own[key] for key in (labels.GROUP_NAME, labels.ROLE_NAME)}
        service = _owned("v1", "Service", names.service(name, role["name"]), instances, own, controller=False)
        await self._store(service | {"spec": {"clusterIP": "None", "selector": selector}})
        if role.get("scalingAdapter", {}).get("enable"):
            adapter = _owned(
                API_VERSION, "RoleBasedGroupScalingAdapter", prefix, group, selector, controller=False
            )
            target = {"name": name, "role": role["name"]}
            await self._store(adapter | {"spec": {"replicas": replicas, "scaleTargetRef": target}})
        shared: dict[str, str] = {}
        for number in range(replicas):
            blueprint = versions[0 if number < old else -1]
            suffix = str(number) if blueprint.stateful else f"zzzz{'bcdfghjk'[number]}"
            await self._instance(instances, f"{prefix}-{suffix}", blueprint, own, shared)

    async def _instance(
        self, instances: Json, name: str, blueprint: Blueprint, own: dict[str, str], shared: dict[str, str]
    ) -> None:
        service = f"s-{instances['metadata']['name']}"
        components: list[Json] = [
            {"name": part.name, "size": part.size, "template": _rendered(part, blueprint, own)}
            | ({} if part.service is None else {"serviceName": part.service or service})
            for part in blueprint.parts.values()
        ]
        # As after an update in place, an instance's copy of the role's hash says nothing.
        found = instances["metadata"]["labels"] | {labels.REVISION: blueprint.revision}
        body = _owned(API_VERSION, "RoleInstance", name, instances, found)
        body["metadata"]["annotations"] = self._ports(name, blueprint, shared)
        revision = digest(components)
        status = {"observedGeneration": 1, "updateRevision": f"{name}-{revision}"}
        instance = await self._store(body | {"spec": {"components": components}, "status": status})
        data = {"spec": {"components": components}}
        await self._revision(status["updateRevision"], instance, {labels.INSTANCE_NAME: name}, data)
        for slot in blueprint.slots:
            template = deepcopy(next(e["template"] for e in components if e["name"] == slot.component))
            identity = {
                labels.INSTANCE_NAME: name,
                labels.COMPONENT_ID: str(slot.id),
                labels.REVISION: revision,
            }
            if blueprint.pattern == "leaderWorker":
                identity[labels.COMPONENT_INDEX] = slot.suffix[1:]
            if blueprint.stateful:  # instances that are made in one pass all get the last ordinal
                identity[labels.INSTANCE_INDEX] = str(instances["spec"]["replicas"] - 1)
            pod = _owned("v1", "Pod", name + slot.suffix, instance, template["metadata"]["labels"] | identity)
            pod["spec"] = template["spec"] | {"readinessGates": [{"conditionType": e} for e in labels.GATES]}
            gates = [{"type": gate, "status": "True"} for gate in labels.GATES]
            await self._store(pod | {"status": {"conditions": gates}})

    def _blueprint(self, spec: Json, role: str) -> Blueprint:
        index = [each["name"] for each in spec["roles"]].index(role)
        return roles.blueprint(msgspec.convert(spec, GroupSpec), index, self._profiles, "")

    def _ports(self, instance: str, blueprint: Blueprint, shared: dict[str, str]) -> dict[str, str]:
        own: dict[str, str] = {}
        for slot in blueprint.slots:
            for each in blueprint.parts[slot.component].wiring.allocations:
                self._next_port += 1
                if each.scope == "RoleScoped":
                    shared.setdefault(f"{slot.component}.{each.name}", str(self._next_port))
                else:
                    own[f"{instance}{slot.suffix}.{each.name}"] = str(self._next_port)
        return own | shared

    async def _revision(self, name: object, owner: Json, found: Json, data: Json, number: int = 1) -> None:
        revision = _owned("apps/v1", "ControllerRevision", str(name), owner, found)
        await self._store(revision | {"revision": number, "data": data})


def _stored(spec: Json) -> Json:
    listed = [role | {"replicas": None} for role in spec["roles"]]
    stored: Json = through_go({"roles": listed, "roleTemplates": spec.get("roleTemplates", [])})
    return stored


def _rendered(part: Part, blueprint: Blueprint, own: dict[str, str]) -> Json:
    template: Json = through_go(part.template)
    spec, group = template["spec"], own[labels.GROUP_NAME]
    template["metadata"]["labels"] |= own | {labels.COMPONENT_NAME: part.name}
    if blueprint.stateful:
        spec.setdefault("volumes", []).append({"name": "rbg-cluster-config", "configMap": {"name": group}})
        for container in spec["containers"]:
            mount = {"name": "rbg-cluster-config", "mountPath": "/etc/rbg", "readOnly": True}
            container.setdefault("volumeMounts", []).append(mount)
    for injection in part.injections:
        spec["containers"] += through_go(list(injection.profile.containers))
    read = {"fieldRef": {"fieldPath": f"metadata.labels['{labels.INSTANCE_NAME}']"}}
    given = [
        {"name": "RBG_GROUP_NAME", "value": group},
        {"name": "RBG_ROLE_INSTANCE_NAME", "valueFrom": read},
    ]
    for container in spec["containers"]:
        container["env"] = given + container.get("env", [])
    return template


def _owned(version: str, kind: str, name: str, owner: Json, found: Json, *, controller: bool = True) -> Json:
    meta = owner["metadata"]
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {
        key: meta[key] for key in ("name", "uid")
    }
    references = [reference | ({"controller": True} if controller else {})]
    metadata = {"name": name, "namespace": meta["namespace"], "labels": found, "ownerReferences": references}
    return {"apiVersion": version, "kind": kind, "metadata": metadata}
