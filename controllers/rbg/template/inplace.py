"""Whether running pods can be brought from one blueprint to another, and how."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import msgspec

from understudy.controllers.api import labels
from understudy.controllers.rbg.template.blueprint import Blueprint, Part
from understudy.controllers.rbg.template.meaning import meaning, without_nulls
from understudy.controllers.rbg.template.restarts import needs_new_pod
from understudy.runtime.objects import Json


class PodChange(NamedTuple):
    in_place: bool
    """False if the pod must be recreated. The other fields are then empty."""
    patch: Json
    """A strategic merge patch for the pod. It always moves the revision label."""
    images: Mapping[str, str]
    """The new image of each container that will restart."""
    unchanged: bool = False
    """The pod is already as the new blueprint wants it, but for the revision label."""


_RECREATE = PodChange(in_place=False, patch={}, images={})


@lru_cache(maxsize=64)
def change(old: Blueprint, new: Blueprint) -> Mapping[str, PodChange] | None:
    """What each pod of an instance needs, by `Slot.suffix`, or None if the instance must be rebuilt whole."""
    if _shape(old) != _shape(new):
        return None
    changes = {name: _pod_change(old.parts[name], part, new.revision) for name, part in new.parts.items()}
    if new.replaced_whole and not all(each.in_place for each in changes.values()):
        return None
    return {slot.suffix: changes[slot.component] for slot in new.slots}


def _shape(blueprint: Blueprint) -> object:
    """What each pod was told of its peers at creation. If it changes, all must be recreated together."""
    parts = blueprint.parts.values()
    addressed = {address.component for part in parts for address in part.wiring.addresses}
    return (
        blueprint.pattern,
        blueprint.stateful,
        blueprint.matched_revision,
        blueprint.packing,
        [(p.name, p.size, p.wiring.allocations, p.service if p.name in addressed else "") for p in parts],
    )


def _pod_change(old: Part, new: Part, revision: str) -> PodChange:
    if _unpatchable(old) != _unpatchable(new):
        return _RECREATE
    # What a pod got from a NoUpdate profile is not recorded, so it can neither be compared nor patched.
    if any(now.rolls and not then.rolls for then, now in zip(old.injections, new.injections, strict=True)):
        return _RECREATE
    rolling = [injection.rolls for injection in new.injections]
    (old_spec, old_images), (new_spec, new_images) = _spec(old, rolling), _spec(new, rolling)
    if old_spec != new_spec or not all(new_images.values()):
        return _RECREATE

    differences = {
        field: _difference(old.metadata[field], new.metadata[field]) for field in ("labels", "annotations")
    }
    asks_for_restart = any(
        needs_new_pod(key, old.metadata[field].get(key, ""), value or "")
        for field, values in differences.items()
        for key, value in values.items()
    )
    if asks_for_restart or _read_by_variable(new_spec, differences):
        return _RECREATE
    images = {name: image for name, image in new_images.items() if image != old_images[name]}
    unchanged = not images and not any(differences.values())
    differences["labels"][labels.REVISION] = revision
    patch: Json = {"metadata": {field: values for field, values in differences.items() if values}}
    if images:
        patch["spec"] = {"containers": [{"name": name, "image": image} for name, image in images.items()]}
    return PodChange(True, patch, images, unchanged)


def _unpatchable(part: Part) -> object:
    requests = [injection.request for injection in part.injections]
    return part.service, part.topology_key, part.wiring, requests, part.metadata["finalizers"]


def _spec(part: Part, injected: list[bool]) -> tuple[Json, dict[str, str]]:
    """The meaning of a pod's spec without its regular containers' images, and those images."""
    spec = without_nulls(part.template["spec"])
    for injection, wanted in zip(part.injections, injected, strict=True):
        if wanted:
            injection.apply(spec)
    images = {container["name"]: container.pop("image", "") for container in spec["containers"]}
    return meaning(spec, "spec"), images


def _difference(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str | None]:
    return {key: new.get(key) for key in {**old, **new} if old.get(key) != new.get(key)}


def _read_by_variable(spec: Json, differences: Mapping[str, Mapping[str, object]]) -> bool:
    """Whether a variable takes its value from a changed key, which a running container would never see."""
    containers = (*spec.get("initContainers", ()), *spec["containers"])
    variables = msgspec.json.encode([container.get("env") for container in containers]).decode()
    return any(
        f"metadata.{field}['{key}']" in variables for field, keys in differences.items() for key in keys
    )
