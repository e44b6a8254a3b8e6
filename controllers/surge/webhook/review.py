"""Reading an AdmissionReview of an eviction, and deciding the answer from the cache alone."""

from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec

from understudy.controllers.api.core import Pod
from understudy.controllers.api.drainers import drainer_behind, is_drained, longest_hold
from understudy.controllers.api.surge import Cause, Phase, Surge
from understudy.controllers.shared.retirement import leader_of
from understudy.controllers.surge import records
from understudy.controllers.surge.assessment import Assessment, Outcome, assess
from understudy.controllers.surge.evictions import is_recent
from understudy.controllers.surge.lifecycle import retry_time
from understudy.controllers.surge.signals import PROBE, PROBE_ANSWER
from understudy.controllers.surge.subject import Subject, anchor_of, instance_pods, subject_of
from understudy.controllers.surge.webhook.attempts import Attempt
from understudy.runtime.cache.reader import Cache
from understudy.runtime.objects import Json, Key, Model

_RECORD_AT_MOST_EVERY = timedelta(seconds=4)


class _Preconditions(Model, frozen=True):
    uid: str | None = None


class _DeleteOptions(Model, frozen=True):
    dry_run: tuple[str, ...] | None = None
    preconditions: _Preconditions | None = None


class _EvictionMeta(Model, frozen=True):
    annotations: dict[str, str] | None = None


class _Eviction(Model, frozen=True):
    metadata: _EvictionMeta = _EvictionMeta()
    delete_options: _DeleteOptions | None = None


class _Resource(Model, frozen=True):
    group: str = ""
    resource: str = ""


class _User(Model, frozen=True):
    username: str = ""
    extra: dict[str, list[str]] | None = None

    @property
    def node(self) -> str | None:
        """Where the caller's pod runs, if its token says."""
        return next(iter((self.extra or {}).get("authentication.kubernetes.io/node-name", ())), None)


class Request(Model, frozen=True):
    uid: str
    name: str = ""
    namespace: str = ""
    operation: str = ""
    resource: _Resource = _Resource()
    sub_resource: str = ""
    dry_run: bool | None = None
    user_info: _User = _User()
    object: _Eviction | None = None

    @property
    def is_eviction(self) -> bool:
        return (self.operation, self.resource, self.sub_resource) == (
            "CREATE",
            _Resource("", "pods"),
            "eviction",
        )

    @property
    def options(self) -> _DeleteOptions:
        return (self.object and self.object.delete_options) or _DeleteOptions()

    @property
    def is_dry_run(self) -> bool:
        """`kubectl drain --dry-run=server` says so only in the body."""
        return bool(self.dry_run or self.options.dry_run)


class _Review(Model, frozen=True):
    request: Request


class Answer(NamedTuple):
    refusal: str = ""
    """Why the eviction must be retried later. Empty lets it through."""
    warning: str = ""
    attempt: Attempt | None = None
    """Set if a Surge should be created for it, or told of it."""


decode = msgspec.json.Decoder(_Review).decode


def answer(cache: Cache, request: Request, now: datetime) -> Answer:
    if not request.is_eviction:
        return Answer()
    if request.is_dry_run:
        is_probe = request.object is not None and PROBE in (request.object.metadata.annotations or ())
        return Answer(PROBE_ANSWER if is_probe else "")
    pod, wanted = cache.get(Pod, Key(request.namespace, request.name)), request.options.preconditions
    if pod is None or not is_drained(pod) or (wanted and wanted.uid not in (None, pod.metadata.uid)):
        return Answer()
    subject = subject_of(cache, pod, now)
    if not (subject.opt_in.active or subject.surplus):
        return Answer()

    assessment = assess(subject)
    # The API server would let it go on room that is another pod's.
    kept = ""
    if assessment.outcome is Outcome.BLOCK and subject.surplus:
        budget = subject.budgets[0].metadata.name
        kept = f"PodDisruptionBudget {budget} has room only for others. {assessment.why.message}"
    if not subject.opt_in.active:
        return Answer(kept)
    if (anchor := anchor_of(cache, pod)) is not pod:
        subject = subject_of(cache, anchor, now)
    surge = cache.get(Surge, anchor.key)
    handler = drainer_behind(request.user_info.username, request.user_info.node, pod)
    by = handler.value if handler else ""
    attempt = Attempt(subject, by) if _is_worth_recording(surge, subject, assessment, by, now) else None
    # The handler gives up after two minutes, when the machine usually stops.
    began = surge.status.start_time if surge and not surge.finished else None
    has_leader = leader_of(instance_pods(cache, pod)) not in (None, pod)
    is_out_of_time = by and began and now >= began + longest_hold(pod, has_leader=has_leader)
    if assessment.outcome in (Outcome.SURGE, Outcome.MOVE, Outcome.HOLD) and not is_out_of_time:
        return Answer(_what_is_happening(surge, subject, assessment), attempt=attempt)
    # Any other blocked eviction is left to the API server, whose own refusal drainers know how to read.
    warning = (
        f"Understudy cannot surge {pod.metadata.name}: {assessment.why.message}" if assessment.refused else ""
    )
    return Answer(kept, warning, attempt)


def response(request: Request, given: Answer) -> Json:
    body: Json = {"uid": request.uid, "allowed": not given.refusal}
    if given.refusal:
        body["status"] = {"code": 429, "reason": "TooManyRequests", "message": given.refusal}
    if given.warning:
        body["warnings"] = [given.warning]
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": body}


def _is_worth_recording(
    surge: Surge | None, subject: Subject, assessment: Assessment, by: str, now: datetime
) -> bool:
    """A drainer retries for as long as it is blocked, so most attempts must cost no write."""
    if assessment.outcome is Outcome.EVICT or (surge and surge.deleting):
        return False
    if surge is None or not records.describes(surge, subject):
        return assessment.needs_record and (surge is None or surge.finished)
    status, recorded = surge.status, surge.last_eviction(now)
    if recorded and now - recorded < _RECORD_AT_MOST_EVERY:
        return False
    if by and not (surge.spec.evicted_by and is_recent(surge, now)):
        return True
    if status.phase == Phase.REFUSED and assessment.refused:
        return False
    if surge.finished:
        retry_at = None if status.reason == Cause.NOT_EVICTED else retry_time(status)
        return assessment.needs_record and (retry_at is None or now >= retry_at)
    # The first attempt tells the leader that a caller is waiting, and later ones that it is still retrying.
    is_news = not is_recent(surge, now) or status.phase in ("", Phase.RELEASED)
    return is_news and status.reason != Cause.BUDGET_STILL_CLOSED


def _what_is_happening(surge: Surge | None, subject: Subject, assessment: Assessment) -> str:
    if assessment.outcome is Outcome.HOLD:
        return assessment.why.message
    if surge is None or not records.describes(surge, subject) or not surge.status.message:
        return f"Understudy is starting a replacement. {assessment.why.message}"
    return f"Surge {surge.metadata.name} is {surge.status.phase}. {surge.status.message}"
