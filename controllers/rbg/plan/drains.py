"""Spare instances: for a drain, for a failed instance that is kept, and for one whose name a dead node holds.

A spare counts as available only while the instance that it stands in for does not. So releasing that instance
is a swap that costs the budget nothing, and a rollout can never spend a spare that a drain is counting on.

A spare that must itself be moved or updated gets a relief: a second spare for the same instance.
"""

from typing import NamedTuple

from understudy.controllers.api import names
from understudy.controllers.api.surge import RELEASED, SPARE_FOR
from understudy.controllers.rbg.plan import marks, recovery
from understudy.controllers.rbg.plan.creation import Creation
from understudy.controllers.rbg.plan.instances import Instance
from understudy.controllers.rbg.plan.model import Drain
from understudy.controllers.rbg.plan.role import RolePlan
from understudy.controllers.rbg.plan.rollout import Rollout
from understudy.controllers.shared.availability import ROUTER_DELAY
from understudy.controllers.shared.draining_nodes import is_lost, was_lost_with_node

_ROOM_PATIENCE = 60.0
"""Seconds after which an instance that has no node is not expected to get one."""


class _Missing(NamedTuple):
    """A spare that is to be made."""

    spare_for: str
    covered: Instance
    urgent: bool = False


class Spares:
    def __init__(self, role: RolePlan) -> None:
        self._role = role
        self.existing = [
            each for each in role.needs_attention if each.spare_for and each not in role.ledger.leaving
        ]
        self._covers: dict[str, Instance] = {}
        """By the name of an instance, or of a spare that has a relief."""
        self._missing: list[_Missing] = []
        self._requests = {
            drain.instance: drain
            for drain in role.drains
            if (instance := role.instances.get(drain.instance))
            and instance not in role.ledger.leaving
            and any(pod.metadata.uid == drain.pod_uid for pod in instance.live.values())
        }

    @property
    def wanted(self) -> int:
        """Those that exist or wait for room."""
        return len(self.existing) + len(self._missing)

    def settle(self) -> None:
        """Releases the instances that may be evicted, protects the others, and lets go of needless spares."""
        role = self._role
        self._assign()
        for name, spare in self._covers.items():
            if role.instances.get(name) in role.ledger.available or name != spare.spare_of:
                role.ledger.withhold(spare)
        for spare in list(self.existing):
            if spare.name not in self._requests:
                self._finish_update(spare)

        for instance in role.needs_attention:
            if instance.released and instance.whole and instance.name not in self._requests:
                role.label(instance.live.values(), RELEASED, None)
        # Those already released come first, so that the choice does not move between passes.
        for name in sorted(self._requests, key=lambda name: (not role.instances[name].released, name)):
            if role.instances[name] not in role.ledger.leaving:
                self._serve(self._requests[name], role.instances[name], self._covers.get(name))

        for instance in role.needs_attention if role.stateful else ():
            needs_cover = self._is_own(instance) and instance.name not in self._covers
            if needs_cover and role.is_stranded(instance):
                self._missing.append(_Missing(instance.pods[0].metadata.uid, instance))
        if (failed := role.quarantined) and failed.name not in self._covers.keys() | self._requests.keys():
            self._missing.append(_Missing(failed.pods[0].metadata.uid, failed))

    def create(self, creation: Creation, beyond_replicas: int, rollout: Rollout) -> None:
        """Starts the missing spares for which the role's surge has room.

        A relief needs none, since the spare that it replaces may hold the only place for ever. Nor does an
        urgent spare. But that waits until the others have nodes, or each might get only some of its GPUs.
        """
        role = self._role
        room = max(1, role.budget.max_surge) - beyond_replicas + sum(map(self._is_dead, role.ledger.leaving))
        all_placed = all(each.whole and each.scheduled for each in self.existing)
        for spare_for, covered, urgent in self._missing:
            if covered in self.existing:
                creation.create_extra(rollout.spare_revision(covered), spare_for, covered.spare_of)
            elif (room := room - 1) >= 0 or (urgent and all_placed):
                all_placed = False
                creation.create_extra(self._revision_for(covered, rollout), spare_for, covered.name)
        # A spare is updated last, and tries out a revision only if the role has nothing else to try it on.
        is_their_turn = not rollout.waiting() and not (rollout.trial.under_way and rollout.members)
        has_relief = any(name != spare.spare_of for name, spare in self._covers.items())
        if is_their_turn and not has_relief and not self._missing:
            lasting = (each for each in self.existing if self._is_outdated(each) and self._will_last(each))
            if spare := next(lasting, None):
                creation.create_extra(role.revision, spare.spare_for, spare.spare_of)

    def _revision_for(self, covered: Instance, rollout: Rollout) -> str:
        """A release that serves nowhere may be why the instance failed, and its stand-in would fail too."""
        role = self._role
        is_suspect = covered is role.quarantined and rollout.trial.under_way and covered in role.updated
        return rollout.fallback if is_suspect and not role.kept else rollout.spare_revision(covered)

    def _is_dead(self, leaving: Instance) -> bool:
        """Whether it is a spare that counts as stopping only because its node cannot say that it has."""
        role = self._role
        if not leaving.spare_for or leaving.live or role.is_stranded(leaving):
            return False
        return all(is_lost(role.inputs.cache, pod.spec.node_name) for pod in leaving.pods)

    def _assign(self) -> None:
        """Decides what each spare covers, and retires those that cover nothing."""
        role, idle = self._role, []
        for spare in sorted(self.existing, key=lambda each: (not each.ready, each.created, each.name)):
            subject = role.instances.get(spare.spare_of)
            if first := self._covers.get(spare.spare_of):
                if first.name not in self._covers and self._relieves(spare, first):
                    self._covers[first.name] = spare
                else:
                    idle.append(spare)
            elif self._takes_a_place(spare, subject):
                role.label(spare.live.values(), SPARE_FOR, None)
            elif self._is_needed(spare, subject):
                self._covers[spare.spare_of] = spare
            else:
                idle.append(spare)
        for spare in idle:
            if self._pass_on(spare):
                continue
            if role.is_last_kept(spare):
                role.label(spare.live.values(), SPARE_FOR, None)  # it stays as an ordinary extra
            else:
                role.retire(spare)
        self.existing = [each for each in self.existing if each in self._covers.values()]

    def _is_own(self, instance: Instance) -> bool:
        """Whether it is one of the role's `replicas`, as far as its name and labels tell."""
        if self._role.stateful:
            return instance.ordinal in self._role.own
        return not instance.spare_for

    def _takes_a_place(self, spare: Instance, subject: Instance | None) -> bool:
        """Whether it has become one of the role's own: by a scale-out, or as a stateless instance leaves."""
        if self._role.stateful:
            return spare.ordinal in self._role.own
        return subject is None or not (subject.whole or subject is self._role.quarantined)

    def _is_needed(self, spare: Instance, subject: Instance | None) -> bool:
        role = self._role
        if role.stateful and not role.owns_name(spare.spare_of):
            return False
        drain = self._requests.get(spare.spare_of)
        if subject is None or subject not in role.ledger.available:
            is_coming_back = (
                subject is None or subject in role.ledger.leaving or subject.created >= spare.created
            )
            is_quarantined = subject is not None and subject is role.quarantined
            return spare.ready or is_quarantined or (drain.wants_spare if drain else is_coming_back)
        is_other_revision = spare.revision != subject.revision and role.is_last_kept(subject)
        return not is_other_revision and self._is_asked_for(spare, drain)

    def _is_asked_for(self, spare: Instance, drain: Drain | None) -> bool:
        if drain is None or not drain.wants_spare or drain.uid != spare.spare_for:
            return False
        # The node may have been marked since. The backoff is for a spare that is sent there all the same.
        role = self._role
        is_lost_now = any(was_lost_with_node(role.inputs.cache, pod) for pod in spare.cut_off)
        is_misplaced = is_lost_now or role.on_draining_node(spare.pods)
        return not (is_misplaced and role.take_turn(spare.spare_of, spare.created))

    def _relieves(self, relief: Instance, spare: Instance) -> bool:
        if self._is_outdated(spare) and relief.revision == self._role.revision:
            return True
        return self._is_asked_for(relief, self._requests.get(spare.name))

    def _pass_on(self, spare: Instance) -> bool:
        """Gives the spare to the next instance that a drain wants, which saves loading the model again."""
        role = self._role
        if not spare.whole or spare.released or spare.cut_off or role.on_draining_node(spare.pods):
            return False
        for name, drain in sorted(self._requests.items()):
            instance = role.instances[name]
            is_waiting = drain.wants_spare and name not in self._covers and instance in role.ledger.available
            if is_waiting and self._is_own(instance) and instance.revision == spare.revision:
                self._covers[name] = spare
                changes = {"labels": {SPARE_FOR: drain.uid}, "annotations": {marks.SPARE_OF: name}}
                for pod in spare.live.values():
                    role.patch(pod, {"metadata": changes})
                return True
        return False

    def _is_outdated(self, spare: Instance) -> bool:
        role = self._role
        is_held = role.paused or names.ordinal_of(spare.spare_of) in role.held
        return role.stateful and spare.ready and spare.revision != role.revision and not is_held

    def _will_last(self, spare: Instance) -> bool:
        role = self._role
        subject = role.instances.get(spare.spare_of)
        return subject is not None and (role.is_stranded(subject) or self._finds_no_node(subject))

    def _finds_no_node(self, instance: Instance) -> bool:
        return (
            instance.whole
            and not instance.scheduled
            and self._role.wait_until(instance.created + _ROOM_PATIENCE)
        )

    def _finish_update(self, spare: Instance) -> None:
        """Retires an outdated spare once its relief serves, or to make room for it, if the budget allows."""
        role, relief = self._role, self._covers.get(spare.name)
        if relief is None or relief.spare_of != spare.spare_of or not self._is_outdated(spare):
            return
        if role.is_last_kept(spare):
            return
        if self._can_take_over(relief):
            role.ledger.count_on(relief)
        elif not (
            self._finds_no_node(relief)
            and role.updated & role.ledger.available
            and role.wait_to_spend(spare, role.budget.floor)
        ):
            return
        role.retire(spare)
        self.existing.remove(spare)

    def _can_take_over(self, spare: Instance) -> bool:
        role = self._role
        is_sound = (
            role.ledger.is_dependable(spare) and not spare.released and not role.on_draining_node(spare.pods)
        )
        return is_sound and role.wait_until(spare.since + ROUTER_DELAY)

    def _serve(self, drain: Drain, instance: Instance, spare: Instance | None) -> None:
        role = self._role
        if not instance.whole and instance.released:
            return  # the drainer has begun, and recovery finishes it
        # One that is being passed on covers the instance only once its pods say so.
        if spare is None or spare.spare_of not in (instance.name, instance.spare_of):
            covered = False
        elif instance.released:
            covered = role.ledger.is_dependable(spare) and not spare.released
        else:
            covered = self._can_take_over(spare)
        if covered or not instance.can_serve or self._fits_budget(drain, instance):
            self._release(drain, instance)
            if covered and spare:
                role.ledger.count_on(spare)
                if instance in role.ledger.leaving and not role.stateful:
                    self.existing.remove(spare)  # it takes the place, which must not be filled twice
            return
        role.label(instance.live.values(), RELEASED, None)
        stands_in = instance in self.existing and instance in role.ledger.available
        if drain.wants_spare and spare is None and (self._is_own(instance) or stands_in):
            self._missing.append(_Missing(drain.uid, instance, drain.urgent))

    def _release(self, drain: Drain, instance: Instance) -> None:
        """A serving instance must lose its leader first, so its other pods stay under the PDB until we delete
        them. No drainer will ask for a leader on another node, so we stop that one ourselves: but only for a
        node that is marked, since anyone may have faked the attempt behind a Surge.
        """
        role, leader = self._role, instance.leader
        role.ledger.withhold(instance)
        if not drain.node:
            role.retire(instance)
        elif leader and instance.can_serve and leader.spec.node_name == drain.node:
            role.label([leader], RELEASED, drain.uid)
        elif leader and instance.can_serve and role.on_draining_node(instance.pods):
            recovery.move(role, instance)
        else:
            role.label(instance.live.values(), RELEASED, drain.uid)

    def _fits_budget(self, drain: Drain, instance: Instance) -> bool:
        """Whether the instance may go with no spare of its own."""
        role = self._role
        if role.is_last_kept(instance):
            return False
        # Not counting extras, which a scale-in or the end of a rollout may remove in this very plan.
        others = sum(
            each is not instance and bool(each.spare_for or self._is_own(each))
            for each in role.ledger.available
        )
        if drain.wants_spare:
            return not self._is_own(instance) and others >= role.budget.replicas
        peers = (role.instances[name] for name in self._requests if name != instance.name)
        if not instance.released and any(peer.ready and peer not in role.ledger.available for peer in peers):
            return False  # one at a time
        return others >= max(1, role.budget.floor)
