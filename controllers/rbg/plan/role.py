"""One role in one plan: what the steps read about it, and the ways in which they change its pods."""

from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from functools import cached_property

from msgspec.structs import replace

from understudy.controllers.api import names
from understudy.controllers.api.core import Node, Pod, cluster_key
from understudy.controllers.api.durations import parse_duration
from understudy.controllers.api.group import Role
from understudy.controllers.api.group_status import Canary, InstanceRecord, RestartProgress, RoleStatus
from understudy.controllers.api.surge import is_draining
from understudy.controllers.rbg.plan.instances import Instance
from understudy.controllers.rbg.plan.ledger import Ledger
from understudy.controllers.rbg.plan.marks import to_datetime, to_seconds
from understudy.controllers.rbg.plan.model import Drain, Inputs, Plan, Verb, Write
from understudy.controllers.rbg.template.blueprint import Blueprint
from understudy.controllers.shared import order, retirement
from understudy.controllers.shared.availability import Budget
from understudy.controllers.shared.draining_nodes import drainer_retry, is_lost
from understudy.controllers.shared.retirement import TIMESTAMP_ROUNDING
from understudy.controllers.shared.stalls import Stall
from understudy.runtime.objects import Json
from understudy.runtime.timing.pacing import backoff

QUIET_SECONDS = 600.0
"""After this long without a failure, a backoff starts over."""
_LONGEST_REPLACEMENT_DELAY = 300.0


class RolePlan:
    def __init__(
        self,
        spec: Role,
        budget: Budget,
        previous: RoleStatus,
        inputs: Inputs,
        plan: Plan,
        *,
        drains: Sequence[Drain],
        paused: bool,
        stays_old: bool,
        awaits_images: bool = False,
        canary: Canary | None = None,
    ) -> None:
        self.spec = spec
        self.name = spec.name
        self.stateful = spec.stateful
        self.budget = budget
        self.numbering = inputs.accepted.numberings[spec.name]
        self.own = self.numbering.first(budget.replicas)
        """The ordinals of the role's `replicas`, in order."""
        self.canary = canary
        self.previous = previous
        self.inputs = inputs
        self.plan = plan
        self.now = inputs.now
        self.blueprint = inputs.accepted.resolved.blueprints[spec.name]
        self.revision = self.blueprint.revision
        self.paused = paused
        """No further instance is taken for the rollout."""
        self.stays_old = stays_old
        """Nor does one that starts anyway get the role's revision."""
        self.awaits_images = awaits_images
        """It is paused only for a pre-pull, so its rollout counts as under way."""
        self.rebuilds_whole = spec.restart.type != "None"
        self.drains = [drain for drain in drains if drain.role == spec.name]

        self.index = inputs.instances.of(spec.name)
        self.instances: Mapping[str, Instance] = self.index.by_name
        self.updated = self.index.on(self.revision)
        self.needs_attention = sorted(self.index.needs_attention, key=lambda instance: instance.name)
        self.ledger = Ledger(
            self.index, self.now, min_ready=spec.min_ready_seconds, rebuilds_whole=self.rebuilds_whole
        )
        self.kept: Set[str] = frozenset()
        """Matched revisions that are in use, and must keep an instance of this role."""
        self.keeps_last = False
        """Between matched rollouts: the other roles still need one of its instances to serve."""
        self.gives_way = False
        """Another role needs the room that the extra instances of this one's rollout hold."""
        self.starts_extra_first = False
        """Its surge is not its owner's choice, but the default for a role of one."""
        self.lacks_room = False
        """That extra instance cannot run, and is being removed."""
        self.quarantined: Instance | None = None
        """The failed instance that is held out of service, to be debugged."""
        self.restart: RestartProgress | None = None
        self.notes: list[str] = []
        """For the `Ready` condition: what the role is waiting for."""

    # Questions, which change nothing.

    def blueprint_of(self, revision: str) -> Blueprint | None:
        if revision == self.revision:
            return self.blueprint
        return self.inputs.revisions.blueprint(self.name, revision) if revision else None

    def records(self) -> list[InstanceRecord]:
        return [record for record in self.plan.records.values() if record.role == self.name]

    def record_of(self, instance: str) -> InstanceRecord:
        return self.plan.records.get(instance) or InstanceRecord(instance, self.name)

    def ordinal_name(self, ordinal: int) -> str:
        return names.instance(self.inputs.group.metadata.name, self.name, ordinal)

    def owns_name(self, instance: str) -> bool:
        """Whether a stateful instance of that name is one of the role's `replicas`."""
        return names.ordinal_of(instance) in self.own

    @cached_property
    def held(self) -> Collection[int]:
        """The ordinals that the partition keeps on their revision."""
        if self.canary and self.stateful:
            return set(self.own).difference(self.canary.members)
        return self.numbering.first(self.budget.partition)

    def stuck_pods(self, instance: Instance) -> list[Pod]:
        return [pod for pod in instance.pods if retirement.is_stuck(pod, self.now)]

    def is_stranded(self, instance: Instance) -> bool:
        """Nothing is left of it but pods on a dead node, so it holds nothing but its names."""
        return not instance.live and len(self.stuck_pods(instance)) == len(instance.pods)

    def is_last_kept(self, instance: Instance) -> bool:
        """Whether a matched revision that is in use depends on this very instance."""
        if instance.revision not in self.kept and not (self.keeps_last and instance.can_serve):
            return False
        others = (each for each in self.index.on(instance.revision) if each is not instance)
        if instance.can_serve:
            return self.ledger.available.isdisjoint(others)
        return all(each in self.ledger.leaving for each in others)

    def on_draining_node(self, pods: Iterable[Pod]) -> bool:
        return any(is_draining(self.inputs.cache.get(Node, cluster_key(pod.spec.node_name))) for pod in pods)

    @cached_property
    def blocked(self) -> set[Instance]:
        """Instances with a pod that the server refuses to delete or to update."""
        uids = {each.which for each in self.inputs.refused if each.verb in (Verb.DELETE, Verb.UPDATE)}
        if not uids:
            return set()
        return {each for each in self.index.everyone if not uids.isdisjoint(each.uids)}

    # Steps, which add to the plan.

    def duration(self, annotation: str) -> float | None:
        """In seconds, from the role or else its group. One that cannot be read is off, and stalls it."""
        text = self.spec.annotations.get(annotation, self.inputs.group.metadata.annotations.get(annotation))
        try:
            return parse_duration(text).total_seconds() if text else None
        except ValueError as error:
            self.plan.stalls.append(Stall("InvalidAnnotation", f"{annotation}: {error}"))
            return None

    def wait_until(self, moment: float) -> bool:
        """Says whether that time has come, and otherwise asks for a pass then."""
        if moment > self.now:
            self.plan.wake_by(moment)
        return moment <= self.now

    def wait_to_spend(self, instance: Instance, floor: int) -> bool:
        """Says whether the instance can be taken now at no cost to requests, leaving at least `floor`."""
        if instance.can_serve and self.is_last_kept(instance):
            return False
        return self.ledger.can_spend(instance, floor) and self.wait_until(self.ledger.covered_at(instance))

    def take_turn(self, subject: str, created: float) -> bool:
        """Slows down the replacing of something that keeps failing young. True counts as a replacement."""
        count, last = self.plan.replacements.get(subject, (0, 0.0))
        if last == self.now:
            return True
        if count and not self.wait_until(
            created + backoff(count, first=1, longest=_LONGEST_REPLACEMENT_DELAY)
        ):
            return False
        self.plan.replacements[subject] = (count + 1, self.now)
        return True

    def retire(self, instance: Instance) -> None:
        """Takes the next step in stopping the whole instance."""
        self.ledger.retire(instance)
        self.plan.stopping.add(instance.name)
        self.stop(instance, list(instance.live.values()))

    def stop(self, instance: Instance, going: Sequence[Pod]) -> None:
        """Deletes those of `going` whose turn it is."""
        due = stop(self.inputs, self.plan, instance, going, self._stop_levels)
        # A drainer retries by name, and would take the new pod for the one that it was refused.
        if wanted := [pod for pod in due if not pod.finished and self.on_draining_node([pod])]:
            retry = max(drainer_retry(self.inputs.cache, pod.spec.node_name) for pod in wanted)
            record, until = self.record_of(instance.name), self.now + retry.total_seconds()
            is_refused = instance in self.blocked
            if to_seconds(record.absent_until) < (self.now if is_refused else until - TIMESTAMP_ROUNDING):
                self.plan.records[instance.name] = replace(record, absent_until=to_datetime(until))

    def patch(self, pod: Pod, changes: Json, verb: Verb = Verb.PATCH) -> None:
        self.plan.patches.append(Write(verb, pod, changes))

    def label(self, pods: Iterable[Pod], key: str, value: str | None) -> None:
        for pod in pods:
            if pod.metadata.labels.get(key) != value:
                self.patch(pod, {"metadata": {"labels": {key: value}}})

    @cached_property
    def _stop_levels(self) -> dict[str, int]:
        return order.levels(order.stop_graph(self.spec))


def stop(
    inputs: Inputs, plan: Plan, instance: Instance, going: Sequence[Pod], stop_levels: Mapping[str, int]
) -> list[Pod]:
    """Every pod that the planner deletes goes through here. Returns those whose turn it is."""
    if not going:
        return []
    step = retirement.next_step(
        instance.pods, going, stop_levels, inputs.now, lambda node: is_lost(inputs.cache, node)
    )
    plan.delete(step.delete)
    plan.wake_by(step.look_again_at)
    return step.delete
