"""Works out which spec each of upstream's pods was made from, and so which of our revisions it is on.

Upstream's labels cannot say: an instance keeps its role's first hash through an update in place. So the
evidence is the chain of revisions from a pod up to its group, and failing that the pod's stored template.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import msgspec
from msgspec.structs import replace

from understudy.adoption import upstream
from understudy.adoption.upstream import RoleInstance, RoleInstanceSet
from understudy.controllers.api import labels, names
from understudy.controllers.api.core import ControllerRevision, Pod
from understudy.controllers.api.group import LEADER, WORKER, GroupSpec, Role, RoleBasedGroup
from understudy.controllers.rbg.objects import discovery, gang
from understudy.controllers.rbg.problems import Invalid
from understudy.controllers.rbg.spec.resolution import Resolved, resolve
from understudy.controllers.rbg.template import topology
from understudy.controllers.rbg.template.blueprint import Blueprint, Part
from understudy.controllers.rbg.template.meaning import meaning, without_nulls
from understudy.controllers.rbg.template.profiles import Profiles
from understudy.controllers.rbg.template.revisions import stored_spec
from understudy.runtime.cache.reader import Cache
from understudy.runtime.objects import Json

# Go leaves these out when they are zero or false. In the other fields a zero means something.
_PLAIN_FIELDS = frozenset(
    {"hostNetwork", "hostPID", "hostIPC", "stdin", "stdinOnce", "tty", "readOnly", "hostPort", "partition"}
    | {"initialDelaySeconds", "timeoutSeconds", "periodSeconds", "successThreshold", "failureThreshold"}
)
_GIVEN_VARIABLES = frozenset(
    {"RBG_GROUP_NAME", "RBG_ROLE_NAME", "RBG_ROLE_INDEX", "RBG_ROLE_INSTANCE_NAME", "RBG_COMPONENT_NAME"}
    | {"RBG_COMPONENT_INDEX", "RBG_LWP_LEADER_ADDRESS", "RBG_LWP_WORKER_INDEX", "RBG_LWP_GROUP_SIZE"}
)
_GIVEN_KEYS = (upstream.GANG_MARKER, gang.VOLCANO.marker, labels.EXCLUSIVE_TOPOLOGY)


class Unknown(Exception):
    """The text completes a sentence that begins with the pod's name."""


class Origins:
    """One group's. `group` holds only the roles that we can run."""

    def __init__(self, cache: Cache, group: RoleBasedGroup, profiles: Profiles, history: Sequence[Json]):
        """`history` has the data of upstream's revisions, oldest first. Raises `Invalid`."""
        self._cache, self._group, self._profiles = cache, group, profiles
        self.present = resolve(group, profiles)
        self._stored: list[Json] = []
        for data in history:
            with suppress(msgspec.ValidationError):
                self._stored.append(stored_spec(data))
        self._rebuilt: list[Resolved] = []
        self._of_set: dict[str, Blueprint | None] = {}

    @property
    def earlier(self) -> list[Resolved]:
        """The specs before the present one, oldest first. The last are those rebuilt from pods' templates."""
        found = [each for each in self._history if each]
        if found and is_same(found[-1].blueprints, self.present.blueprints):
            found.pop()
        latest = {each.revision: each for each in reversed([*found, *self._rebuilt])}
        return [each for each in reversed(latest.values()) if each.revision != self.present.revision]

    def of(self, pod: Pod, instance: RoleInstance, role: RoleInstanceSet) -> Blueprint:
        """Raises `Unknown`."""
        if upstream.UPDATE_GRACE in pod.metadata.annotations:
            raise Unknown("is in the grace period of an update in place")
        try:
            return self._of(pod, instance, role)
        except (KeyError, msgspec.ValidationError):
            raise Unknown("has a stored template that does not fit its instance") from None

    def _of(self, pod: Pod, instance: RoleInstance, role: RoleInstanceSet) -> Blueprint:
        name = role.metadata.labels.get(labels.ROLE_NAME, "")
        if instance.has_updated(pod) and role.has_updated(instance):
            if role.metadata.uid not in self._of_set:
                self._of_set[role.metadata.uid] = self._blueprint_of_set(role, name)
            found = self._of_set[role.metadata.uid]
            if found and self._has_present_sidecars(pod, instance, found):
                return found
        return self._by_template(name, instance, self._templates(pod, instance))

    @cached_property
    def _history(self) -> list[Resolved | None]:
        return [self._resolved(each) for each in self._stored]

    @cached_property
    def _present_outline(self) -> object:
        return _outline(msgspec.to_builtins(self._group.spec))

    def _resolved(self, stored: Json) -> Resolved | None:
        try:
            roles = [role | {"replicas": 1} for role in stored["roles"]]
            spec = servable(msgspec.convert(stored | {"roles": roles}, GroupSpec))
            if spec and _outline(msgspec.to_builtins(spec)) == self._present_outline:
                return self.present  # as is usual, and resolving is most of a plan's cost
            return resolve(replace(self._group, spec=spec), self._profiles) if spec else None
        except (msgspec.ValidationError, Invalid):
            return None

    def _blueprint_of_set(self, role: RoleInstanceSet, name: str) -> Blueprint | None:
        """A set lags behind its group while a dependency is unready, or the controller is stopped."""
        wanted = role.metadata.labels.get(upstream.ROLE_REVISION + name)
        for stored, resolved in zip(reversed(self._stored), reversed(self._history), strict=True):
            found = next((each for each in stored["roles"] if each.get("name") == name), None)
            blueprint = resolved.blueprints.get(name) if resolved else None
            if blueprint and found and upstream.role_hash(stored, found) == wanted:
                return self._newest_like(blueprint)
        return None

    def _has_present_sidecars(self, pod: Pod, instance: RoleInstance, blueprint: Blueprint) -> bool:
        """Upstream does not notice an edit of a profile until something else wakes the group."""
        rolling = (each for part in blueprint.parts.values() for each in part.injections if each.rolls)
        wanted = {each["name"]: each.get("image") for i in rolling for each in _containers(i.contents)}
        for part in blueprint.parts.values() if wanted else ():
            for own in _containers(part.template["spec"]):
                wanted.pop(own["name"], None)
        templates = self._templates(pod, instance).values() if wanted else ()
        running = (each for template in templates for each in _containers(template["spec"]))
        return all(wanted.get(each["name"], each.get("image")) == each.get("image") for each in running)

    def _newest_like(self, blueprint: Blueprint) -> Blueprint | None:
        for resolved in (self.present, *reversed(self._history), *self._rebuilt):
            known = resolved.blueprints.get(blueprint.role) if resolved else None
            if known and _is_same_role(known, blueprint):
                return known
        return None

    def _templates(self, pod: Pod, instance: RoleInstance) -> dict[str, Json]:
        """By component, as upstream rendered them for the revision that the pod is on."""
        for revision in self._cache.owned(ControllerRevision, instance):
            if upstream.is_on(pod, revision.metadata.name):
                return {each["name"]: each["template"] for each in revision.data["spec"]["components"]}
        raise Unknown("is on a revision that upstream no longer has")

    def _by_template(self, name: str, instance: RoleInstance, templates: Mapping[str, Json]) -> Blueprint:
        spec, group = self._group.spec, self._group.metadata.name
        now = spec.role(name)
        role = _role_from(now or Role(name), group, instance, templates)
        roles = [role if each is now else each for each in spec.roles] if now else [*spec.roles, role]
        try:
            rebuilt = resolve(replace(self._group, spec=replace(spec, roles=tuple(roles))), self._profiles)
        except Invalid as error:
            raise Unknown(f"has a template that we cannot use ({error})") from None
        if known := self._newest_like(rebuilt.blueprints[name]):
            return known
        self._rebuilt.append(rebuilt)
        return rebuilt.blueprints[name]


def is_deprecated(role: Role) -> bool:
    return not (role.annotations.get(labels.WORKLOAD_TYPE) or "/RoleInstanceSet").endswith("/RoleInstanceSet")


def servable(spec: GroupSpec) -> GroupSpec | None:
    """The spec without its roles of deprecated workload types, if any role is left."""
    left = {role.name for role in spec.roles if is_deprecated(role)}
    if not left:
        return spec
    roles = tuple(
        replace(role, dependencies=tuple(each for each in role.dependencies if each not in left))
        for role in spec.roles
        if role.name not in left
    )
    return replace(spec, roles=roles) if roles else None


def is_same(one: Mapping[str, Blueprint], other: Mapping[str, Blueprint]) -> bool:
    """Whether two specs ask for the same pods, though one has been through upstream's Go types."""
    return one.keys() == other.keys() and all(_is_same_role(one[role], other[role]) for role in one)


def _is_same_role(one: Blueprint, other: Blueprint) -> bool:
    return one.revision == other.revision or _content(one) == _content(other)


def _outline(value: Any) -> Any:
    """A spec without its replicas, and with the meaning of each whole template. In a patch, a null counts."""
    if isinstance(value, list | tuple):
        return [_outline(each) for each in value]
    if not isinstance(value, dict):
        return value
    outline = dict(value)
    for key, each in value.items():
        if key == "template":
            outline[key] = meaning(_as_go_keeps(each))
        elif key in ("roles", "roleTemplates", "components") or key.endswith("Pattern"):
            outline[key] = _outline(each)
    outline.pop("replicas", None)
    return outline


def _content(blueprint: Blueprint) -> object:
    def of_part(part: Part) -> object:
        spec = without_nulls(part.template["spec"])
        for injection in part.injections:
            injection.apply(spec)
        template = _as_written({"metadata": part.metadata, "spec": spec})
        return part.name, part.size, part.service, part.wiring, meaning(_as_go_keeps(template))

    return blueprint.pattern, blueprint.stateful, [of_part(part) for part in blueprint.parts.values()]


def _as_go_keeps(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_go_keeps(each) for each in value]
    if not isinstance(value, dict):
        return value
    return {
        key: each if key in ("labels", "annotations", "nodeSelector") else _as_go_keeps(each)
        for key, each in value.items()
        if each != "" and (each or key not in _PLAIN_FIELDS)
    }


def _role_from(role: Role, group: str, instance: RoleInstance, templates: Mapping[str, Json]) -> Role:
    """`role` with the instance's own pattern and templates, in which a profile's sidecars are spelt out."""
    parts = {each.name: each for each in instance.spec.components}
    if parts.keys() != templates.keys():
        raise Unknown("has other components than its instance")
    written = {name: _as_written(template) for name, template in templates.items()}
    pattern: Json
    match instance.metadata.labels.get(upstream.ROLE_TYPE):
        case "LeaderWorkerSet":
            patch = {field: value | {"$patch": "replace"} for field, value in written[WORKER].items()}
            fields = {
                "size": 1 + parts[WORKER].size,
                "template": written[LEADER],
                "workerTemplatePatch": patch,
            }
            selection = "All" if parts[WORKER].service_name else "LeaderOnly"
            pattern = {"leaderWorkerPattern": fields | {"sharedServiceSelection": selection}}
        case "Components":
            own = names.service(group, role.name)
            components = [
                {"name": name, "size": part.size, "template": written[name]}
                | ({} if part.service_name in ("", own) else {"serviceName": part.service_name})
                for name, part in parts.items()
            ]
            pattern = {"customComponentsPattern": {"components": components}}
        case _:
            pattern = {"standalonePattern": {"template": next(iter(written.values()))}}
    kept = {key: value for key, value in msgspec.to_builtins(role).items() if not key.endswith("Pattern")}
    mode = "Stateful" if names.ordinal_of(instance.metadata.name) >= 0 else "Stateless"
    annotations = role.annotations | {labels.INSTANCE_PATTERN: mode}
    return msgspec.convert(kept | pattern | {"annotations": annotations, "engineRuntimes": []}, Role)


def _as_written(rendered: Json) -> Json:
    """A template without what either operator adds to every pod."""
    template = without_nulls(rendered)
    metadata, spec = template.get("metadata", {}), template["spec"]
    for key in _GIVEN_KEYS:
        metadata.get("labels", {}).pop(key, None)
        metadata.get("annotations", {}).pop(key, None)
    spec["volumes"] = [each for each in spec.get("volumes", ()) if each["name"] != discovery.VOLUME]
    for container in spec["containers"]:
        container["env"] = [each for each in container.get("env", ()) if each["name"] not in _GIVEN_VARIABLES]
        mounts = container.get("volumeMounts", ())
        container["volumeMounts"] = [each for each in mounts if each["name"] != discovery.VOLUME]
    affinity = spec.get("affinity", {})
    for kind in affinity.keys() & {"podAffinity", "podAntiAffinity"}:
        terms = affinity[kind].pop(topology.REQUIRED, ())
        if own := [each for each in terms if labels.GROUP_UNIQUE_HASH not in str(each)]:
            affinity[kind][topology.REQUIRED] = own
        if not affinity[kind]:
            del affinity[kind]
    return {"metadata": metadata, "spec": spec}


def _containers(spec: Json) -> Iterator[Json]:
    yield from spec.get("initContainers", ())
    yield from spec["containers"]
