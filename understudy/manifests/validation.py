"""`understudy validate`: what the controllers would say about objects that their CRDs accept."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from understudy.controllers.api import controls, drafts, labels, surge, teardown
from understudy.controllers.api.adapter import ScalingAdapter
from understudy.controllers.api.durations import parse_duration
from understudy.controllers.api.group import EngineRuntime, RoleBasedGroup
from understudy.controllers.api.group_status import KEEP_FAILED, PROGRESS_DEADLINE, UNREADY_DEADLINE
from understudy.controllers.api.groupset import NO_ADAPTERS, RoleBasedGroupSet
from understudy.controllers.api.policy import CoordinatedPolicy
from understudy.controllers.api.profile import EngineRuntimeProfile, ProfileSpec
from understudy.controllers.api.warmup import Warmup
from understudy.controllers.rbg.objects import gang
from understudy.controllers.rbg.problems import Invalid, Path, Problem, pick_from, quoted
from understudy.controllers.rbg.spec.resolution import resolve_under
from understudy.controllers.rbg.template import shapes
from understudy.controllers.rbg.template.meaning import without_nulls
from understudy.manifests import fields, schemas, variables
from understudy.manifests.decoding import Catalog
from understudy.manifests.reading import Finding, Manifest
from understudy.runtime.objects import Key

_ROLE_DURATIONS = (UNREADY_DEADLINE, KEEP_FAILED)
_DURATIONS = (PROGRESS_DEADLINE, surge.DEADLINE, teardown.DEADLINE, *_ROLE_DURATIONS)
_TEMPLATE_METADATA = schemas.Schema(schemas.METADATA | {"required": []})


def validate(catalog: Catalog, scheduler_name: str | None = None, *, migrated: bool = False) -> list[Finding]:
    """`migrated` objects may refer to others that are not given, but must not use an old variable."""
    findings = list(catalog.findings)
    for manifest, obj in catalog.objects.items():
        review = _Review(catalog, manifest, scheduler_name)
        match obj:
            case RoleBasedGroup():
                review.group(obj)
            case RoleBasedGroupSet():
                review.groupset(obj)
            case CoordinatedPolicy():
                review.policy(obj)
            case ScalingAdapter():
                review.adapter(obj)
            case Warmup():
                review.warmup(obj)
            case EngineRuntimeProfile():
                review.profile(obj)
        review.warnings += (Problem(e.path, drafts.REASON, e.message, e.instead) for e in drafts.used_by(obj))
        findings += (
            manifest.finding("error", problem)
            for problem in _not_yet_reported(review.errors, catalog, manifest)
        )
        for problem in review.warnings + ([] if migrated else review.unresolved):
            is_error = migrated and problem.reason == variables.OLD_VARIABLE
            findings.append(manifest.finding("error" if is_error else "warning", problem))
    return findings


def _not_yet_reported(errors: list[Problem], catalog: Catalog, manifest: Manifest) -> Iterator[Problem]:
    """Several checks can see one fault, and a faulty field also upsets the checks of what holds it."""
    refused = catalog.refused[manifest]
    seen = set(refused)
    for problem in errors:
        if problem.path not in seen and not any(path[:-1] == problem.path for path in refused):
            seen.add(problem.path)
            yield problem


def scheduler_for(group: RoleBasedGroup, given: str | None) -> gang.Scheduler:
    """The operator's flag is unknown offline, so the default is what the group is written for."""
    if given:
        return gang.SCHEDULERS[given]
    has_options = any(map(group.metadata.annotations.get, gang.VOLCANO.options))
    return (
        gang.VOLCANO if has_options or "'schedulerName': 'volcano'" in repr(group.spec) else gang.COSCHEDULING
    )


def profiles_for(group: RoleBasedGroup, catalog: Catalog, near: Manifest) -> dict[str, ProfileSpec]:
    names = (runtime.profile_name for role in group.spec.roles for runtime in role.engine_runtimes)
    found = (catalog.find(EngineRuntimeProfile, Key("", name), near) for name in names)
    return {profile.metadata.name: profile.spec for profile in found if profile}


class _Review:
    def __init__(self, catalog: Catalog, manifest: Manifest, scheduler_name: str | None) -> None:
        self._catalog = catalog
        self._manifest = manifest
        self._scheduler_name = scheduler_name
        self.errors: list[Problem] = []
        self.warnings: list[Problem] = []
        self.unresolved: list[Problem] = []

    def group(self, group: RoleBasedGroup) -> None:
        self.errors += fields.misspelt_fields(group)
        self._own_annotations(group)
        profiles = profiles_for(group, self._catalog, self._manifest)
        group, profiles = self._without_unknown_profiles(group, profiles)
        try:
            policy = self._catalog.find(CoordinatedPolicy, group.key, self._manifest)
            resolved = resolve_under(group, profiles, policy)
            if not self.unresolved:
                self._catalog.resolved[self._manifest, policy.key if policy else None] = resolved
            self.warnings += resolved.warnings
            self.warnings += variables.undefined(group, resolved)
            least = gang.minimums(group, policy)
            scheduler = scheduler_for(group, self._scheduler_name if least else gang.COSCHEDULING.name)
            self.warnings += gang.unused_options(group, least, scheduler)
            gang.check_scheduler(resolved.blueprints.values(), least, scheduler)
        except Invalid as error:
            self.errors += error.problems

    def groupset(self, groupset: RoleBasedGroupSet) -> None:
        """Checks only the last group: they differ only in name, and its name is the longest."""
        template, top = groupset.spec.group_template, ("spec", "groupTemplate")
        self.group(groupset.member(max(0, groupset.spec.replicas + groupset.spec.budget.max_surge - 1)))
        metadata = {"labels": template.all_labels, "annotations": template.all_annotations}
        self.errors += _TEMPLATE_METADATA.check(metadata, ("metadata",)).problems

        def in_set(path: Path) -> Path:
            match path:
                case ("spec", *_):
                    return (*top, *path)
                case ("metadata", "labels" | "annotations" as field, key) if key in getattr(template, field):
                    return (*top, field, key)
                case ("metadata", "annotations", key) if key in controls.of(groupset):
                    return path
                case ("metadata", "labels" | "annotations", _):
                    return (*top, *path)
            return path

        for problems in (self.errors, self.warnings, self.unresolved):
            problems[:] = [problem._replace(path=in_set(problem.path)) for problem in problems]
        for index, role in enumerate(template.spec.roles):
            if role.scaling_adapter.enable and groupset.spec.rollout_strategy.makes_new_groups:
                where = (*top, "spec", "roles", index, "scalingAdapter", "enable")
                self.errors.append(Problem(where, "InvalidRole", NO_ADAPTERS.message))
        for key in labels.feature_annotations(groupset.metadata.annotations):
            remedy = "move it to spec.groupTemplate.annotations"
            self.warnings.append(
                Problem(("metadata", "annotations", key), "NoEffect", "not read here", remedy)
            )

    def policy(self, policy: CoordinatedPolicy) -> None:
        from understudy.controllers.rbg import policies  # here, since it loads the whole runtime

        if group := self._group(policy.key, ("metadata", "name")):
            self.errors += policies.problems(policy, group)

    def adapter(self, adapter: ScalingAdapter) -> None:
        path = ("spec", "scaleTargetRef")
        role = ((*path, "role"), adapter.spec.scale_target_ref.role)
        self._roles_exist(adapter.group_key, (*path, "name"), [role])

    def warmup(self, warmup: Warmup) -> None:
        spec = warmup.spec
        self.errors += fields.misspelt_in_pod_spec({"tolerations": list(spec.tolerations)}, ("spec",))
        if spec.target_nodes and (custom := spec.target_nodes.customized_action):
            self._contents(("spec", "targetNodes", "customizedAction"), custom.containers, custom.volumes)
        if target := spec.target_role_based_group:
            path = ("spec", "targetRoleBasedGroup")
            key = Key(warmup.metadata.namespace, target.name)
            self._roles_exist(key, (*path, "name"), (((*path, "roles", role), role) for role in target.roles))
            for role, actions in target.roles.items():
                if custom := actions.customized_action:
                    self._contents(
                        (*path, "roles", role, "customizedAction"), custom.containers, custom.volumes
                    )

    def profile(self, profile: EngineRuntimeProfile) -> None:
        spec = profile.spec
        contents = self._contents(("spec",), spec.containers, spec.volumes, spec.init_containers)
        try:
            shapes.checked(contents, shapes.Contents, ("spec",))
        except Invalid as error:
            self.errors += error.problems

    def _contents(self, path: Path, containers: object, volumes: object, init: object = ()) -> object:
        contents = without_nulls({"containers": containers, "volumes": volumes, "initContainers": init})
        self.errors += fields.misspelt_in_pod_spec(contents, path)
        return contents

    def _own_annotations(self, group: RoleBasedGroup) -> None:
        given, path = group.metadata.annotations, ("metadata", "annotations")
        if (value := surge.opt_in(group).unknown_value) is not None:
            message, remedy = f"{quoted(value)} counts as disabled", pick_from(value, surge.Mode)
            self.errors.append(Problem((*path, surge.OPT_IN), "InvalidAnnotation", message, remedy))
        for key, remedy in controls.mistakes(given).items():
            written = controls.RESTART if key == controls.SET_RESTART else key
            message = f"{quoted(given[key])} is not valid"
            self.errors.append(Problem((*path, written), "InvalidAnnotation", message, remedy))
        self._durations(given, _DURATIONS, path)
        for index, role in enumerate(group.spec.roles):
            self._durations(role.annotations, _ROLE_DURATIONS, ("spec", "roles", index, "annotations"))

    def _durations(self, given: dict[str, str], keys: tuple[str, ...], path: Path) -> None:
        for key in filter(given.get, keys):
            try:
                parse_duration(given[key])
            except ValueError as error:
                self.errors.append(Problem((*path, key), "InvalidAnnotation", str(error)))

    def _without_unknown_profiles(
        self, group: RoleBasedGroup, profiles: dict[str, ProfileSpec]
    ) -> tuple[RoleBasedGroup, dict[str, ProfileSpec]]:
        """A profile is cluster-wide, and often kept elsewhere. An empty one lets the rest be checked."""
        roles, stand_ins = [], {}
        for index, role in enumerate(group.spec.roles):
            runtimes = list(role.engine_runtimes)
            for position, runtime in enumerate(runtimes):
                if (name := runtime.profile_name) not in profiles:
                    path = ("spec", "roles", index, "engineRuntimes", position, "profileName")
                    self._not_given(path, EngineRuntimeProfile.resource.kind, name)
                    runtimes[position], stand_ins[name] = EngineRuntime(name), ProfileSpec()
            roles.append(replace(role, engine_runtimes=tuple(runtimes)))
        return replace(group, spec=replace(group.spec, roles=tuple(roles))), profiles | stand_ins

    def _group(self, key: Key, name_path: Path) -> RoleBasedGroup | None:
        group = self._catalog.group(key, self._manifest)
        if group is None:
            self._not_given(name_path, RoleBasedGroup.resource.kind, key.name)
        return group

    def _roles_exist(self, key: Key, name_path: Path, roles: Iterable[tuple[Path, str]]) -> None:
        if (group := self._group(key, name_path)) is None:
            return
        known = [role.name for role in group.spec.roles]
        for path, role in roles:
            if role not in known:
                message = f"the group has no role {quoted(role)}"
                self.errors.append(Problem(path, "RoleNotFound", message, pick_from(role, known)))

    def _not_given(self, path: Path, kind: str, name: str) -> None:
        message = f"this needs a {kind} named {quoted(name)}, which is not in these files"
        self.unresolved.append(
            Problem(path, "NotFound", message, "pass its file too, to check the two together")
        )
