"""Tries a takeover's writes as dry runs, so that a quota or an admission policy refuses before the first.

Half way through, nothing repairs the groups until someone has lifted the refusal.
"""

from collections.abc import Hashable, Sequence
from contextlib import suppress

import msgspec
from msgspec import Raw

from understudy.adoption.policies import may_judge_pod_updates
from understudy.adoption.steps import Stage, Step, Verb
from understudy.adoption.survey import DEPENDANTS, Survey
from understudy.controllers.api import labels
from understudy.controllers.api.core import Pod
from understudy.runtime import errors
from understudy.runtime.kube import decoding, nesting
from understudy.runtime.kube.client import Client
from understudy.runtime.objects import Model
from understudy.runtime.tasks import for_each

_UNSET = Raw(b"null")


class _Container(Model, frozen=True):
    image: str = ""
    security_context: Raw = _UNSET


class _Spec(Model, frozen=True):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    service_account_name: str = ""
    security_context: Raw = _UNSET
    tolerations: Raw = _UNSET


class _Judged(Model, frozen=True):
    """What a server's compiled-in admission plugins may look at again when a pod's labels change."""

    spec: _Spec = _Spec()


async def refusals(client: Client, surveyed: Survey, stages: Sequence[Stage]) -> list[str]:
    """Upstream's own kinds are left out, since its stopped webhooks refuse them until they are removed."""
    steps = (step for stage in stages for step in stage.steps if type(step.target) in DEPENDANTS)
    has_policies = await may_judge_pod_updates(client)
    found: list[str] = []

    async def rehearse(step: Step) -> None:
        try:
            with suppress(errors.Outdated):
                await _dry_run(client, step)
        except errors.Refused as error:
            found.append(
                f"the cluster refuses a write to {step.target.resource.kind} {step.target.key}: {error}"
            )

    await for_each({_likeness(step, surveyed, has_policies): step for step in steps}.values(), rehearse)
    return sorted(found)


def _likeness(step: Step, surveyed: Survey, has_policies: bool) -> Hashable:
    """One write stands for all that would be judged alike: by namespace, and a pod by its template.

    A webhook or a policy can tell any two groups apart. With none, groups share a dry run where they can,
    since each costs the server as much as a write.
    """
    meta = step.target.metadata
    alike = step.verb, type(step.target), meta.namespace
    if not isinstance(step.target, Pod):
        return alike
    part = meta.labels.get(labels.ROLE_NAME), meta.labels.get(labels.COMPONENT_NAME)
    if has_policies:
        return alike, part, meta.labels.get(labels.GROUP_NAME), meta.labels.get(labels.REVISION)
    return alike, part, msgspec.json.encode(nesting.decoder(_Judged)(surveyed.documents[meta.uid]))


async def _dry_run(client: Client, step: Step) -> None:
    if step.verb is Verb.CREATE:
        await client.create(decoding.metadata_only(type(step.target)), step.body, dry_run=True)
    else:
        await client.rehearse(step.target, None if step.verb is Verb.DELETE else step.body, strategic=False)
