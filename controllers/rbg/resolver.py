"""Turns one group's spec and stored revisions into blueprints, once for each change of them."""

from collections.abc import Mapping, Sequence

from understudy.controllers.api.core import ControllerRevision, cluster_key
from understudy.controllers.api.group import RoleBasedGroup
from understudy.controllers.api.policy import CoordinatedPolicy
from understudy.controllers.api.profile import EngineRuntimeProfile, ProfileSpec
from understudy.controllers.rbg.objects import gang
from understudy.controllers.rbg.problems import Invalid, Problem
from understudy.controllers.rbg.spec.resolution import Resolved, resolve
from understudy.controllers.rbg.template.blueprint import Blueprint
from understudy.controllers.rbg.template.colocation import Colocations
from understudy.controllers.rbg.template.matching import Matches
from understudy.controllers.rbg.template.revisions import restore
from understudy.runtime.cache.reader import Cache


def profile_names(group: RoleBasedGroup) -> set[str]:
    return {runtime.profile_name for role in group.spec.roles for runtime in role.engine_runtimes}


def profiles_of(cache: Cache, group: RoleBasedGroup) -> list[EngineRuntimeProfile]:
    found = (cache.get(EngineRuntimeProfile, cluster_key(name)) for name in sorted(profile_names(group)))
    return [profile for profile in found if profile]


class Resolver:
    def __init__(self, scheduler: gang.Scheduler) -> None:
        self._scheduler = scheduler
        self._inputs: object = None
        self._profiles: dict[str, ProfileSpec] = {}
        self._outcome: Resolved | Sequence[Problem] = ()
        self._restored: dict[str, Mapping[str, Blueprint]] = {}

    def resolve(
        self, cache: Cache, group: RoleBasedGroup, matches: Matches, colocations: Colocations
    ) -> Resolved:
        """Raises `Invalid` with all that is wrong with the group's own spec."""
        profiles = {each.metadata.name: each.spec for each in profiles_of(cache, group)}
        unreadable = cache.problem(EngineRuntimeProfile) if profile_names(group) else None
        inputs = (
            group.metadata.generation,
            group.metadata.annotations,
            profiles,
            unreadable,
            matches,
            colocations,
        )
        if inputs != self._inputs:
            self._inputs, self._profiles, self._restored = inputs, profiles, {}
            self._outcome = _outcome(group, profiles, unreadable, matches, colocations)
        if not isinstance(resolved := self._outcome, Resolved):
            raise Invalid(*resolved)

        least = gang.minimums(group, cache.get(CoordinatedPolicy, group.key))
        if least:
            gang.check_scheduler(resolved.blueprints.values(), least, self._scheduler)
            _require_crd(cache, self._scheduler)
        return resolved._replace(
            warnings=(*resolved.warnings, *gang.unused_options(group, least, self._scheduler))
        )

    def restore(self, revision: ControllerRevision) -> Mapping[str, Blueprint]:
        uid = revision.metadata.uid
        if uid not in self._restored:
            data, outcome = revision.data, self._outcome
            if isinstance(outcome, Resolved) and outcome.data == data:
                self._restored[uid] = outcome.blueprints
            else:
                self._restored[uid] = restore(data, self._profiles)
        return self._restored[uid]

    def forget_restored(self) -> None:
        """Frees the blueprints of earlier revisions. They are made again if they are asked for."""
        self._restored.clear()


def _outcome(
    group: RoleBasedGroup,
    profiles: Mapping[str, ProfileSpec],
    unreadable: str | None,
    matches: Matches,
    colocations: Colocations,
) -> Resolved | Sequence[Problem]:
    try:
        return resolve(group, profiles, matches, colocations)
    except Invalid as error:
        if unreadable and error.reason == "ProfileNotFound":
            remedy = "install the CRD, and let the operator list and watch it"
            return [
                error.problems[0]._replace(message=f"profiles cannot be read: {unreadable}", remedy=remedy)
            ]
        return error.problems


def _require_crd(cache: Cache, scheduler: gang.Scheduler) -> None:
    if cache.unavailable(scheduler.kind):
        message = f"gang scheduling needs {scheduler.kind.resource}: {cache.problem(scheduler.kind)}"
        remedy = f"install {scheduler.name}, or run the operator with another --scheduler-name"
        raise Invalid(Problem((), "PodGroupUnavailable", message, remedy))
