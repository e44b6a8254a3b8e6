"""Engine runtime profiles: shared containers and volumes, injected into a role's pods."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import msgspec

from understudy.controllers.api.group import EngineRuntime
from understudy.controllers.api.profile import ProfileSpec
from understudy.controllers.rbg.problems import Invalid, Path, Problem, near_miss, pick_from, quoted
from understudy.controllers.rbg.template import shapes
from understudy.controllers.rbg.template.meaning import meaning, without_nulls
from understudy.runtime.objects import Json

Profiles = Mapping[str, ProfileSpec]

_REASON = "InvalidEngineRuntime"


@dataclass(frozen=True)
class Injection:
    """One entry of a role's engineRuntimes, with its profile."""

    runtime: EngineRuntime
    profile: ProfileSpec

    @property
    def rolls(self) -> bool:
        return self.profile.update_strategy == "RollingUpdate"

    @cached_property
    def contents(self) -> Json:
        profile = self.profile
        return {
            "initContainers": without_nulls(profile.init_containers),
            "containers": without_nulls(profile.containers),
            "volumes": without_nulls(profile.volumes),
        }

    @cached_property
    def request(self) -> Json:
        """The role's engineRuntimes entry, normalised for hashing."""
        served = msgspec.structs.replace(self.runtime, component="", target_containers=())
        request: Json = meaning(without_nulls(msgspec.to_builtins(served)))
        return request

    @property
    def meaning(self) -> Json:
        """A NoUpdate profile's contents are left out, so that editing it makes no new revision."""
        return self.request | ({"profile": meaning(self.contents)} if self.rolls else {})

    @property
    def own_containers(self) -> set[str]:
        return _names(self.contents["containers"]) | _names(self.contents["initContainers"])

    @property
    def hosts(self) -> set[str]:
        """The containers that injectContainers names in the role's own templates."""
        return set(self.runtime.inject_containers) - self.own_containers

    def reaches(self, template: Json, *, by_default: bool) -> bool:
        hosts = self.hosts
        return not hosts.isdisjoint(_containers(template["spec"])) if hosts else by_default

    def apply(self, spec: Json) -> None:
        """Adds to a pod's spec, which the caller owns. A container or volume that it already has is kept."""
        contents = without_nulls(self.contents)
        self._share_volumes(spec)
        chosen = self.own_containers.intersection(self.runtime.inject_containers)
        taken = set(_containers(spec))
        for field in ("initContainers", "containers"):
            # Choosing among the sidecars does not drop the init containers that they rely on.
            wanted = chosen & _names(contents[field]) or _names(contents[field])
            for container in contents[field]:
                if container["name"] in wanted - taken:
                    spec.setdefault(field, []).append(container)
        for volume in contents["volumes"]:
            if volume["name"] not in _names(spec.get("volumes", ())):
                spec.setdefault("volumes", []).append(volume)

        containers = _containers(spec)
        for addition in without_nulls(self.runtime.containers):
            container = containers.get(addition["name"], {})
            for field in addition.keys() & {"env", "args"}:
                container[field] = container.get(field, []) + addition[field]

    def _share_volumes(self, spec: Json) -> None:
        """Mounts the profile's volumes in the named containers, where the profile's own containers do."""
        volumes = _names(self.contents["volumes"])
        mounts = [
            mount
            for container in _containers(self.contents).values()
            for mount in container.get("volumeMounts", ())
            if mount["name"] in volumes
        ]
        for name, container in _containers(spec).items():
            for mount in mounts if name in self.hosts else ():
                existing = container.setdefault("volumeMounts", [])
                if all(mount["name"] != m["name"] and mount["mountPath"] != m["mountPath"] for m in existing):
                    existing.append(dict(mount))


def injection(runtime: EngineRuntime, profiles: Profiles, path: Path) -> Injection:
    """Finds the profile and checks its shape. Raises `Invalid`."""
    name = runtime.profile_name
    if name not in profiles:
        message = f"there is no ClusterEngineRuntimeProfile {quoted(name)}"
        remedy = near_miss(name, profiles) or "create it, or remove this entry"
        raise Invalid(Problem((*path, "profileName"), "ProfileNotFound", message, remedy))
    found = Injection(runtime, profiles[name])
    shapes.check_depth(runtime.containers, (*path, "containers"))
    try:
        shapes.check_depth(msgspec.structs.astuple(found.profile), ("spec",))
        shapes.checked(found.contents, shapes.Contents, ("spec",))
    except Invalid as error:
        message = f"ClusterEngineRuntimeProfile {quoted(name)} is invalid at {error}"
        raise Invalid(Problem((*path, "profileName"), _REASON, message)) from None
    additions = without_nulls(runtime.containers)
    shapes.checked(additions, list[shapes.ContainerAddition], (*path, "containers"), _REASON)
    return found


def unknown_names(found: Injection, templates: Iterable[Json], path: Path) -> Iterator[Problem]:
    """The names in an engineRuntimes entry that match no container."""
    known = found.own_containers.union(*(_containers(template["spec"]) for template in templates))
    for index, name in enumerate(found.runtime.inject_containers):
        if name not in known:
            message = f"neither the role nor the profile has a container {quoted(name)}"
            yield Problem(
                (*path, "injectContainers", index), _REASON, message, pick_from(name, sorted(known))
            )
    for index, addition in enumerate(found.runtime.containers):
        if (name := addition["name"]) not in found.own_containers:
            message = f"the profile has no container {quoted(name)}"
            remedy = pick_from(name, sorted(found.own_containers))
            yield Problem((*path, "containers", index, "name"), _REASON, message, remedy)


def unread_fields(runtime: EngineRuntime, path: Path) -> Iterator[Problem]:
    for index, addition in enumerate(runtime.containers):
        for field, value in addition.items():
            if value and field not in ("name", "env", "args"):
                message = "only env and args are added to a profile's container"
                where = (*path, "containers", index, field)
                yield Problem(where, "NoEffect", message, "set this in the profile")


def _containers(spec: Json) -> dict[str, Json]:
    return {each["name"]: each for each in (*spec.get("initContainers", ()), *spec["containers"])}


def _names(items: Iterable[Json]) -> set[str]:
    return {item["name"] for item in items}
