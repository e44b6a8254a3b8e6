"""The few cases in which Understudy evicts a pod itself, because no drainer would, or not the right one."""

from datetime import datetime, timedelta

from understudy.controllers.api.drainers import LONGEST_RETRY, Drainer, is_kept_by_us
from understudy.controllers.api.surge import Surge
from understudy.controllers.shared.retirement import leader_of
from understudy.controllers.shared.workload_pods import is_held, workload_of
from understudy.controllers.surge.proofs import Signer
from understudy.controllers.surge.strategies import strategy_of
from understudy.controllers.surge.subject import Subject, instance_pods
from understudy.controllers.surge.surplus import surged_pods
from understudy.runtime import errors
from understudy.runtime.cache.reader import Cache
from understudy.runtime.context import Context

_TRY_AGAIN = timedelta(seconds=5)


def is_recent(surge: Surge, now: datetime) -> bool:
    """Whether the recorded attempt belongs to this wait of the pod, and not to an earlier one."""
    asked = surge.last_eviction(now)
    return asked is not None and asked > (surge.status.start_time or now) - LONGEST_RETRY


def was_asked(signer: Signer, surge: Surge, deadline: timedelta, now: datetime) -> bool:
    """Whether a real caller has asked for the eviction, and has not waited past the deadline."""
    asked = surge.last_eviction(now)
    return asked is not None and now < asked + deadline and is_recent(surge, now) and signer.is_proven(surge)


async def evict_if_due(
    ctx: Context, surge: Surge, subject: Subject, free_since: datetime, *, asked: bool
) -> datetime | None:
    """For a pod whose replacement is available. Returns when to be called again."""
    now = ctx.now()
    if not (asked or _cannot_be_left_to_drainer(ctx.cache, subject, now)):
        return None
    if (delay := strategy_of(subject).eviction_delay(ctx.cache, surge, subject)) is None:
        return None
    if delay and now < free_since + delay:
        return free_since + delay
    # An instance loses its leader first. The group's controller removes the rest once that has exited.
    first = leader_of(instance_pods(ctx.cache, subject.pod)) or subject.pod
    if not first.live:
        return None
    try:
        await ctx.client.evict(first)
    except errors.EvictionRefused:  # the PDB, or another replica's webhook, is a moment behind
        return now + _TRY_AGAIN
    return None


def _cannot_be_left_to_drainer(cache: Cache, subject: Subject, now: datetime) -> bool:
    pod = subject.pod
    if not (subject.drainer and subject.drainer.evicts(pod, now)):
        return False
    if subject.drainer is Drainer.KARPENTER:
        return is_held(pod) or is_kept_by_us(pod)
    # Any other drainer may spend the opening on another workload's pod.
    return is_held(pod) and any(
        workload_of(cache, other) != subject.reference
        for budget in subject.budgets
        for other in surged_pods(cache, budget)
    )
