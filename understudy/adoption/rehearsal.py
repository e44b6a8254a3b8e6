"""Tries a takeover's writes as dry runs, so that a quota or an admission policy refuses before the first.

Half way through, nothing repairs the groups until someone has lifted the refusal.
"""

from collections.abc import Hashable, Sequence
from contextlib import suppress

from understudy.adoption.steps import Stage, Step, Verb
from understudy.adoption.survey import DEPENDANTS
from understudy.controllers.api import labels
from understudy.controllers.api.core import Pod
from understudy.runtime import errors
from understudy.runtime.kube import decoding
from understudy.runtime.kube.client import Client
from understudy.runtime.tasks import for_each

_TELLS_TEMPLATES_APART = (labels.GROUP_NAME, labels.ROLE_NAME, labels.COMPONENT_NAME, labels.REVISION)


async def refusals(client: Client, stages: Sequence[Stage]) -> list[str]:
    """Upstream's own kinds are left out, since its stopped webhooks refuse them until they are removed."""
    steps = (step for stage in stages for step in stage.steps if type(step.target) in DEPENDANTS)
    found: list[str] = []

    async def rehearse(step: Step) -> None:
        try:
            with suppress(errors.Outdated):
                await _dry_run(client, step)
        except errors.Refused as error:
            found.append(
                f"the cluster refuses a write to {step.target.resource.kind} {step.target.key}: {error}"
            )

    await for_each({_likeness(step): step for step in steps}.values(), rehearse)
    return sorted(found)


def _likeness(step: Step) -> Hashable:
    """One write stands for all that a policy would judge alike: by namespace, and a pod by its template."""
    meta = step.target.metadata
    template = tuple(map(meta.labels.get, _TELLS_TEMPLATES_APART)) if isinstance(step.target, Pod) else ()
    return step.verb, type(step.target), meta.namespace, template


async def _dry_run(client: Client, step: Step) -> None:
    if step.verb is Verb.CREATE:
        await client.create(decoding.metadata_only(type(step.target)), step.body, dry_run=True)
    else:
        await client.rehearse(step.target, None if step.verb is Verb.DELETE else step.body, strategic=False)
