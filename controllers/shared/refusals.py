"""The one policy for writes that fail: when to try again, and when a person must be told.

No failure is final, since a quota, a policy or a webhook can change with no event that we watch. And none
holds up a write to anything else.
"""

import re
from collections.abc import Awaitable, Callable, Collection, Hashable
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

from understudy.controllers.api.quantities import parse_quantity
from understudy.controllers.shared.stalls import REFUSED_RETRY, Stall
from understudy.runtime import errors
from understudy.runtime.context import Context
from understudy.runtime.timing.pacing import backoff

STALL_AFTER = 10.0
"""Seconds that a refusal may last before a person is told. A new namespace refuses pods for a moment."""
NAME_POLL = 5.0
"""Seconds between looks at a name that someone else holds. No watch of ours sees it come free."""
_QUICK_TRIES = 3
"""How often a conflict, a 5xx or a lost answer fails the pass, which is retried at once, before it counts."""
_REMEMBERED = 2 * REFUSED_RETRY
_NOT_ABOUT_THE_WRITE = (errors.NotLeader, errors.Throttled, errors.Unauthorized)

_POD_NAME = re.compile(r'^(pods "[^"]*" is forbidden|Pod "[^"]*" is invalid): ')
_QUOTA = re.compile(r"requested: (\S+), used: \S+, limited: (\S+)")
_AMOUNT = re.compile(r"([^,=]+)=([^,]+)")

Subject = TypeVar("Subject", bound=Hashable)


class Blocked(Exception):
    """Raised by a write that has found for itself that a person must act, as when its name is taken."""

    def __init__(self, stall: Stall) -> None:
        super().__init__(stall.message)
        self.stall = stall


class Wording(NamedTuple):
    """How to report that a write was refused."""

    what: str
    """Goes before the server's own words."""
    reason: str = "WriteRefused"
    if_invalid: str = ""
    """The reason if the server's validation refuses it, which a person is told at once."""


@dataclass(frozen=True)
class Refusal:
    stall: Stall
    stalls_at: float
    retry_at: float
    failures: int
    stands: bool
    """False while it may still be a passing fault, and after a dry run has passed."""
    circumstances: Hashable


class Refusals(Generic[Subject]):
    """The writes of one object's passes that failed when last tried, by what each was about."""

    def __init__(self) -> None:
        self._known: dict[Subject, Refusal] = {}
        self._wanted: set[Subject] = set()
        self._wanted_earlier: set[Subject] = set()

    @property
    def standing(self) -> dict[Subject, Refusal]:
        """Those that this pass or the last has wanted, oldest first."""
        return {
            subject: refusal
            for subject, refusal in self._known.items()
            if refusal.stands and (subject in self._wanted or subject in self._wanted_earlier)
        }

    @property
    def retry_times(self) -> dict[Subject, float]:
        return {subject: refusal.retry_at for subject, refusal in self._known.items() if refusal.stands}

    def among(self, planned: Callable[[], Collection[Subject]]) -> dict[Subject, Refusal]:
        """The standing ones that this pass has met, or will meet among its `planned` writes."""
        if not (standing := self.standing):
            return standing
        current = self._wanted.union(planned())
        return {subject: refusal for subject, refusal in standing.items() if subject in current}

    def want(self, subject: Subject) -> None:
        """Keeps its refusal standing through a pass that cannot try it."""
        self._wanted.add(subject)

    def block(self, subject: Subject, stall: Stall, now: float) -> None:
        """Records an obstacle that the caller looks at again on every pass, since that costs no request."""
        self.want(subject)
        self._known[subject] = Refusal(stall, now, now + NAME_POLL, 1, True, None)

    def end_pass(self, now: float) -> None:
        """Lets go of the refusals that the pass did not want. Their backoff resumes if one soon returns."""
        self._known = {
            subject: refusal
            for subject, refusal in self._known.items()
            if subject in self._wanted or now < refusal.retry_at + _REMEMBERED
        }
        self._wanted_earlier, self._wanted = self._wanted & self._known.keys(), set()

    def next_change(self, now: float) -> float | None:
        """When a refusal is next to be retried or reported."""
        moments = (when for each in self.standing.values() for when in (each.retry_at, each.stalls_at))
        return min((when for when in moments if when > now), default=None)

    async def attempt(
        self,
        ctx: Context,
        subject: Subject,
        wording: Wording,
        write: Callable[[], Awaitable[object]],
        *,
        circumstances: Hashable = None,
        rehearsal: bool = False,
        longest_wait: float = REFUSED_RETRY,
    ) -> bool:
        """Makes the write unless it was just refused, and says whether it was made.

        Raises what may be a passing fault. A change of `circumstances` ends the wait. A `rehearsal` is a dry
        run: its success lifts the refusal, but the backoff goes on if the real write is refused again.
        """
        self.want(subject)
        earlier = self._known.get(subject)
        is_unchanged = earlier is not None and earlier.circumstances == circumstances
        if earlier and earlier.stands and is_unchanged and ctx.now().timestamp() < earlier.retry_at:
            return False
        try:
            await write()
        except _NOT_ABOUT_THE_WRITE:
            raise
        except (errors.KubeError, Blocked) as error:
            # Writes of one subject that were under way together fail together, and count once.
            if self._known.get(subject) is earlier:
                now = ctx.now().timestamp()
                self._known[subject] = _refusal(error, wording, earlier, now, circumstances, longest_wait)
            if (known := self._known.get(subject)) is None or not known.stands:
                raise
            ctx.log.warning("write refused", reason=known.stall.reason, error=known.stall.message)
            return False
        if earlier and self._known.get(subject) is earlier:
            del self._known[subject]
            if rehearsal:
                self._known[subject] = replace(earlier, stands=False)
        return True


def _refusal(
    error: errors.KubeError | Blocked,
    wording: Wording,
    earlier: Refusal | None,
    now: float,
    circumstances: Hashable,
    longest_wait: float,
) -> Refusal:
    failures = earlier.failures + 1 if earlier else 1
    if isinstance(error, Blocked):
        return Refusal(error.stall, now, now + NAME_POLL, failures, True, circumstances)
    detail = _POD_NAME.sub("", str(error))
    reason, stalls_at = wording.reason, earlier.stalls_at if earlier else now + STALL_AFTER
    if _is_over_quota(error):
        reason = "QuotaExceeded"
    elif wording.if_invalid and _fails_validation(error):
        reason, stalls_at = wording.if_invalid, min(now, stalls_at)
    stands = isinstance(error, errors.Refused) or failures > _QUICK_TRIES or bool(earlier and earlier.stands)
    retry_at = now + backoff(failures, first=0.5, longest=longest_wait)
    stall = Stall(reason, f"{wording.what}: {detail}")
    return Refusal(stall, stalls_at, retry_at, failures, stands, circumstances)


def _fails_validation(error: errors.KubeError) -> bool:
    by_admission = re.search("admission ?(webhook|policy)", str(error), re.IGNORECASE)
    return isinstance(error, errors.Invalid) and not by_admission


def _is_over_quota(error: errors.KubeError) -> bool:
    return isinstance(error, errors.Forbidden) and "exceeded quota" in error.message


def waits_for_quota(error: errors.KubeError) -> bool:
    """Whether the pod would fit if others gave their share of the quota back."""
    if not (_is_over_quota(error) and (found := _QUOTA.search(str(error)))):
        return False
    requested, limited = (dict(_AMOUNT.findall(amounts)) for amounts in found.groups())
    return all(
        (parse_quantity(amount) or 0) <= (parse_quantity(limited.get(resource, amount)) or 0)
        for resource, amount in requested.items()
    )
