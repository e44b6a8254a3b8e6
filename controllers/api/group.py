"""RoleBasedGroup: several roles that start, scale and roll as one workload."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, ClassVar, Literal

from msgspec import Meta, json
from msgspec.structs import replace

from understudy.controllers.api import controls, labels, ordinals
from understudy.controllers.api.group_status import GroupStatus
from understudy.controllers.api.topology import TopologyConstraint
from understudy.runtime.objects import Json, Model, Object, Resource
from understudy.runtime.schema import DNS_LABEL, Count, DnsLabel, IntOrPercent, Rule, Text, keyed_by

API_VERSION = "workloads.x-k8s.io/v1alpha2"

MAX_ROLES = 64
MAX_COMPONENTS = 32
MAX_REPLICAS = 10_000
MAX_SIZE = 1_024
MAX_PODS = 10_000
MAX_TEMPLATE_BYTES = 4 * 2**20

LEADER = "leader"
WORKER = "worker"

Replicas = Annotated[int, Meta(ge=0, le=MAX_REPLICAS)]
RestartType = Literal["None", "RecreateRoleInstanceOnPodRestart"]
UpdateType = Literal["InPlaceIfPossible", "InPlaceOnly", "RecreatePod"]


class RoleTemplate(Model, frozen=True):
    """A pod template that several roles can refer to."""

    name: DnsLabel
    """What a templateRef calls it."""
    template: Json
    """A pod template."""


class TemplateRef(Model, frozen=True):
    name: Text
    """The name of an entry in roleTemplates."""
    patch: Json = {}
    """A strategic merge patch over that template."""


class RestartPolicyConfig(Model, frozen=True):
    """What happens to an instance when one of its pods fails."""

    rules: ClassVar[tuple[Rule, ...]] = (
        Rule("self.maxDelaySeconds >= self.baseDelaySeconds", "maxDelaySeconds is below baseDelaySeconds"),
    )

    type: RestartType | None = None
    """None replaces only that pod. RecreateRoleInstanceOnPodRestart, the default, replaces them all."""
    base_delay_seconds: Count = 30
    """The wait before the second rebuild in a row. It doubles each time; 0 turns waiting off."""
    max_delay_seconds: Count = 600
    """The longest that the wait grows."""


class StandalonePattern(Model, frozen=True):
    """One pod an instance."""

    rules: ClassVar[tuple[Rule, ...]] = (
        Rule("has(self.template) != has(self.templateRef)", "set exactly one of template and templateRef"),
    )

    template: Json | None = None
    """A pod template."""
    template_ref: TemplateRef | None = None
    """A template from roleTemplates, in place of `template`."""


class LeaderWorkerPattern(StandalonePattern, frozen=True):
    """One leader and its workers an instance."""

    size: Annotated[int, Meta(ge=1, le=MAX_SIZE)] = 1
    """Pods in an instance, the leader included."""
    leader_template_patch: Json = {}
    """A strategic merge patch for the leader's template."""
    worker_template_patch: Json = {}
    """A strategic merge patch for the workers' template."""
    shared_service_selection: Literal["All", "LeaderOnly"] = "LeaderOnly"
    """Which pods the role's headless Service selects and gives a DNS name."""
    restart_policy: RestartType | None = None
    """The older spelling of restartPolicyConfig.type, which wins if both are set."""
    restart_policy_config: RestartPolicyConfig = RestartPolicyConfig()


class Component(Model, frozen=True):
    """One kind of pod in an instance."""

    name: DnsLabel
    """Unique in the role, and part of its pods' names."""
    template: Json
    """A pod template."""
    size: Annotated[int, Meta(ge=0, le=MAX_SIZE)] = 1
    """Pods of this component in each instance."""
    service_name: DnsLabel | None = None
    """A headless Service of your own, to be the pods' subdomain in place of the role's."""
    labels: dict[str, str] = {}
    """Added to the pods, over the template's."""
    annotations: dict[str, str] = {}
    """Added to the pods, over the template's."""


class CustomComponentsPattern(Model, frozen=True):
    """Any mix of pods an instance."""

    components: Annotated[
        tuple[Component, ...], Meta(min_length=1, max_length=MAX_COMPONENTS), keyed_by("name")
    ]
    """The kinds of pod that make up an instance."""
    restart_policy: RestartType | None = None
    """The older spelling of restartPolicyConfig.type, which wins if both are set."""
    restart_policy_config: RestartPolicyConfig = RestartPolicyConfig()


class InPlaceUpdateStrategy(Model, frozen=True):
    grace_period_seconds: Count = 0
    """How long a pod is held unready before its images are changed."""


class RollingUpdate(Model, frozen=True):
    """Budgets count instances, not pods."""

    type: UpdateType | None = None
    """Only images, labels and annotations can change in place. The default is InPlaceIfPossible, except that
    no container restarts in place if the group runs a router that ignores readiness gates.
    """
    max_unavailable: IntOrPercent | None = None
    """How far below replicas a rollout may go: 1 if unset. A percentage rounds up, or down with a surge."""
    max_surge: IntOrPercent | None = None
    """Extra instances during a rollout. A percentage rounds up. A role of one that sets no budget has 1."""
    # With no default among these fields, an apply that removed the last would leave a null, and be refused.
    partition: Annotated[IntOrPercent, Meta(extra_json_schema={"default": 0})] = 0
    """How many instances keep the old revision. Under an autoscaler, the number of the others stays fixed."""
    paused: Annotated[bool, Meta(extra_json_schema={"default": False})] = False
    """Holds this role's rollout. Healing and scaling go on."""
    in_place_update_strategy: InPlaceUpdateStrategy = InPlaceUpdateStrategy()
    """Settings for updates that keep the pod."""

    @property
    def unavailable(self) -> int | str:
        return 1 if self.max_unavailable is None else self.max_unavailable

    @property
    def surge(self) -> int | str:
        return self.max_surge or 0

    @property
    def implied(self) -> Json:
        """The settings that upstream's CRDs, and our earlier ones, fill in. No revision holds them."""
        values = {"type": "InPlaceIfPossible", "max_unavailable": 1, "max_surge": 0}
        return {name: value for name, value in values.items() if getattr(self, name) == value}


class RolloutStrategy(Model, frozen=True):
    type: Literal["RollingUpdate"] = "RollingUpdate"
    """There is only RollingUpdate."""
    rolling_update: RollingUpdate = RollingUpdate()


class ServicePort(Model, frozen=True):
    port: Annotated[int, Meta(ge=1, le=65535)]
    """The port on the role's Service."""
    name: str = ""
    """Its name on the Service and in the discovery file."""
    protocol: Literal["TCP", "UDP", "SCTP"] = "TCP"
    """The transport protocol."""
    target_port: int | str | None = None
    """The number or name of the pods' port. By default the same as `port`."""
    app_protocol: str | None = None
    """The application protocol, copied to the Service."""
    node_port: int | None = None
    """Ignored, since the Service is headless."""


class EngineRuntime(Model, frozen=True):
    profile_name: Text
    """The ClusterEngineRuntimeProfile to inject."""
    inject_containers: tuple[str, ...] = ()
    """The role's containers that get the profile's volumes, or the profile's containers to inject."""
    containers: tuple[Json, ...] = ()
    """The env and args to add to the profile's containers, by name."""
    component: str = ""
    """Has no effect. It is from upstream's draft KEP-531, and the condition FieldsIgnored says so."""
    target_containers: tuple[Json, ...] = ()
    """Has no effect. It is from upstream's draft KEP-531, and the condition FieldsIgnored says so."""


class AdapterSettings(Model, frozen=True):
    enable: bool = False
    """Creates a RoleBasedGroupScalingAdapter named <group>-<role>, whose replicas then win."""
    labels: dict[str, str] = {}
    """Added to the adapter."""


class Role(Model, frozen=True):
    """A set of identical instances, each of one or more pods."""

    rules: ClassVar[tuple[Rule, ...]] = (
        Rule(
            "[has(self.standalonePattern), has(self.leaderWorkerPattern), has(self.customComponentsPattern)]"
            ".exists_one(given, given)",
            "set exactly one of standalonePattern, leaderWorkerPattern and customComponentsPattern",
        ),
    )

    name: DnsLabel
    """Unique in the group, and part of its pods' names."""
    replicas: Replicas = 1
    """The number of instances."""
    labels: dict[str, str] = {}
    """Added to the role's Service, not to its pods."""
    annotations: dict[str, str] = {}
    """Added to the role's Service, not to its pods. The rbg.workloads.x-k8s.io/ ones switch features."""
    dependencies: Annotated[tuple[str, ...], Meta(max_length=MAX_ROLES)] = ()
    """Roles that must be ready before this one first starts, and that stop after it."""
    standalone_pattern: StandalonePattern | None = None
    leader_worker_pattern: LeaderWorkerPattern | None = None
    custom_components_pattern: CustomComponentsPattern | None = None
    rollout_strategy: RolloutStrategy = RolloutStrategy()
    """How instances move to a changed template."""
    min_ready_seconds: Count = 0
    """How long an instance must be ready before a rollout counts on it."""
    pod_management_policy: Literal["Parallel", "OrderedReady"] = "Parallel"
    """OrderedReady starts a stateful role's instances one at a time."""
    service_ports: Annotated[tuple[ServicePort, ...], Meta(max_length=64)] = ()
    """Listed in the discovery file and on the role's Service."""
    engine_runtimes: Annotated[tuple[EngineRuntime, ...], Meta(max_length=16)] = ()
    """The profiles whose containers and volumes the pods get."""
    instance_topology_constraint: TopologyConstraint | None = None
    """Keeps the pods of each instance in one domain, such as a rack."""
    scaling_adapter: AdapterSettings = AdapterSettings()
    """Lets an autoscaler set this role's replicas."""
    lifecycle: Json = {}
    """Has no effect. It is from upstream's draft KEP-527, and the condition FieldsIgnored says so."""

    @property
    def stateful(self) -> bool:
        return self.annotations.get(labels.INSTANCE_PATTERN) != "Stateless"

    @property
    def excluded_ordinals(self) -> ordinals.Ordinals | None:
        """None if the annotation cannot be read."""
        with suppress(ValueError):
            return ordinals.parse(self.annotations.get(labels.EXCLUDED_ORDINALS, "") if self.stateful else "")
        return None

    @property
    def unsized(self) -> "Role":
        """Without what says how many instances it has, and which: no revision holds that.

        Nor does one hold what our earlier CRDs filled in, so that hashes stay the same.
        """
        others = {key: value for key, value in self.annotations.items() if key != labels.EXCLUDED_ORDINALS}
        strategy = self.rollout_strategy
        if implied := strategy.rolling_update.implied:
            update = replace(strategy.rolling_update, **dict.fromkeys(implied))
            strategy = replace(strategy, rolling_update=update)
        return replace(self, replicas=1, annotations=others, rollout_strategy=strategy)

    @property
    def rolling_update(self) -> RollingUpdate:
        return self.rollout_strategy.rolling_update

    @property
    def restart(self) -> RestartPolicyConfig:
        """The restart settings in force, with `type` always set."""
        pattern = self.leader_worker_pattern or self.custom_components_pattern
        if pattern is None:
            return RestartPolicyConfig("None")
        config = pattern.restart_policy_config
        chosen = config.type or pattern.restart_policy or "RecreateRoleInstanceOnPodRestart"
        return RestartPolicyConfig(chosen, config.base_delay_seconds, config.max_delay_seconds)

    @property
    def component_sizes(self) -> dict[str, int]:
        """The pods of one instance, by the value of their component-name label."""
        if self.leader_worker_pattern:
            return {LEADER: 1, WORKER: self.leader_worker_pattern.size - 1}
        if self.custom_components_pattern:
            return {each.name: each.size for each in self.custom_components_pattern.components}
        return {self.name: 1}

    @property
    def size(self) -> int:
        """The number of pods in one instance."""
        return sum(self.component_sizes.values())


class GroupSpec(Model, frozen=True):
    roles: Annotated[tuple[Role, ...], Meta(min_length=1, max_length=MAX_ROLES), keyed_by("name")]
    """The parts of the workload."""
    role_templates: Annotated[tuple[RoleTemplate, ...], Meta(max_length=MAX_ROLES), keyed_by("name")] = ()
    """Pod templates that roles share through templateRef."""
    topology_policy_required: bool = False
    """Has no effect. It is from upstream's draft KEP-473, and the condition FieldsIgnored says so."""

    def template_bytes(self, profile_bytes: Mapping[str, int] = {}) -> int:
        """The size of all components' templates, with each reference counted as what it refers to."""
        shared = {each.name: len(json.encode(each.template)) for each in self.role_templates}
        total = 0
        for role in self.roles:
            pattern = role.standalone_pattern or role.leader_worker_pattern
            referred = shared.get(pattern.template_ref.name, 0) if pattern and pattern.template_ref else 0
            referred += sum(profile_bytes.get(each.profile_name, 0) for each in role.engine_runtimes)
            total += len(json.encode(role)) + referred * len(role.component_sizes)
        return total

    @property
    def unsized(self) -> "GroupSpec":
        return GroupSpec(tuple(role.unsized for role in self.roles), self.role_templates)

    def role(self, name: str) -> Role | None:
        return next((role for role in self.roles if role.name == name), None)


class RoleBasedGroup(Object, frozen=True):
    """Several roles, such as router, prefill and decode, that start, scale and roll as one workload."""

    resource = Resource(API_VERSION, "RoleBasedGroup", "rolebasedgroups")
    rules: ClassVar[tuple[Rule, ...]] = (
        Rule(f"self.metadata.name.matches('{DNS_LABEL}')", "the name must be a DNS label, with no dots"),
        Rule(
            "self.spec.roles.all(role, size(self.metadata.name) + size(role.name) <= 60)",
            "the group's name and a role's name must not exceed 60 characters together, "
            "since the DNS label s-<group>-<role> is limited to 63",
        ),
    )

    spec: GroupSpec
    """The roles, and their templates."""
    status: GroupStatus = GroupStatus()
    """How far the pods match the spec."""

    @property
    def switches(self) -> dict[str, str]:
        """The annotations that change what becomes of its pods, though editing them is no new generation."""
        return labels.feature_annotations(self.metadata.annotations) | controls.of(self)

    @property
    def observed(self) -> bool:
        """Whether the status is about the present spec and switches."""
        seen = self.status.observed_generation, self.status.observed_switches
        return seen == (self.metadata.generation, self.switches)
