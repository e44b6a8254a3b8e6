"""A group's spec as the data of a ControllerRevision, and back again."""

from collections.abc import Mapping

import msgspec

from understudy.controllers.api.digests import digest
from understudy.controllers.api.group import GroupSpec
from understudy.controllers.api.profile import ProfileSpec
from understudy.controllers.api.topology import Colocation
from understudy.controllers.rbg.problems import Invalid
from understudy.controllers.rbg.template import matching, roles
from understudy.controllers.rbg.template.blueprint import Blueprint
from understudy.controllers.rbg.template.colocation import colocated, colocations_in
from understudy.controllers.rbg.template.profiles import Profiles
from understudy.runtime.objects import Json, Model

_REPLACE = {"$patch": "replace"}
_INPUTS = "understudy.dev/inputs"


class _Inputs(Model, frozen=True):
    """What shaped the pods besides the spec. `kubectl rbg` skips the key that holds it."""

    topology_key: str = ""
    profiles: dict[str, ProfileSpec] = {}
    matches: matching.Matches = ()
    colocations: dict[str, tuple[Colocation, ...]] = {}


def snapshot(
    spec: GroupSpec, blueprints: Mapping[str, Blueprint], profiles: Profiles, topology_key: str
) -> tuple[str, msgspec.Raw]:
    """The revision's hash and data. Neither holds replica counts, so scaling makes no revision."""
    stored = msgspec.json.decode(msgspec.json.encode(spec.unsized))
    stored.setdefault("roleTemplates", [])
    revision = digest([stored, {name: blueprint.revision for name, blueprint in blueprints.items()}])

    data: Json = {"spec": {field: [_REPLACE, *items] for field, items in stored.items()}}
    used = {each.profile_name: profiles[each.profile_name] for r in spec.roles for each in r.engine_runtimes}
    matches = matching.merged(blueprint.matched_roles for blueprint in blueprints.values())
    if (inputs := _Inputs(topology_key, used, matches, colocations_in(blueprints))) != _Inputs():
        data[_INPUTS] = inputs
    return revision, encode_as_go_does(data)


def encode_as_go_does(data: Json) -> msgspec.Raw:
    """Any patch of a revision encodes its data again, and is refused unless the bytes come out the same."""
    text = msgspec.json.encode(data, order="sorted").decode()
    for character in "&<>\u2028\u2029":
        text = text.replace(character, f"\\u{ord(character):04x}")
    return msgspec.Raw(text.encode())


def stored_spec(data: Json) -> Json:
    """The `roles` and `roleTemplates` in a revision's data. Raises ValidationError if it is damaged."""
    spec = msgspec.convert(data.get("spec"), dict[str, list[Json]])
    return {
        field: [item for item in spec.get(field, ()) if item != _REPLACE]
        for field in ("roles", "roleTemplates")
    }


def restore(data: Json, profiles: Profiles | None = None) -> dict[str, Blueprint]:
    """The blueprints of a stored revision, by role. A role that no longer resolves is left out.

    `profiles` are the cluster's present ones. A NoUpdate profile is taken from there, since editing it makes
    no revision.
    """
    try:
        spec = msgspec.convert(stored_spec(data), GroupSpec)
        inputs = msgspec.convert(data.get(_INPUTS, {}), _Inputs)
    except msgspec.ValidationError:
        return {}
    live = {
        name: profile
        for name, stored in inputs.profiles.items()
        if (profile := (profiles or {}).get(name))
        and profile.update_strategy == stored.update_strategy == "NoUpdate"
    }
    blueprints = {}
    for index, role in enumerate(spec.roles):
        # Fall back on the stored profiles if an edit has made a present one invalid.
        for known in (inputs.profiles | live, inputs.profiles):
            try:
                blueprints[role.name] = roles.blueprint(spec, index, known, inputs.topology_key)
            except Invalid:
                continue
            break
    return matching.matched(colocated(blueprints, inputs.colocations), inputs.matches)
