"""Whether any admission webhook or policy has a say in an update of a pod."""

from understudy.runtime import errors
from understudy.runtime.kube import nesting
from understudy.runtime.kube.client import Client
from understudy.runtime.objects import Model, Resource
from understudy.runtime.tasks import for_each

RESOURCES = [
    Resource(f"admissionregistration.k8s.io/{version}", kind, plural, namespaced=False)
    for kind, plural, versions in (
        ("ValidatingWebhookConfiguration", "validatingwebhookconfigurations", ["v1"]),
        ("MutatingWebhookConfiguration", "mutatingwebhookconfigurations", ["v1"]),
        ("ValidatingAdmissionPolicy", "validatingadmissionpolicies", ["v1"]),
        ("MutatingAdmissionPolicy", "mutatingadmissionpolicies", ["v1", "v1beta1", "v1alpha1"]),
    )
    for version in versions
]


class _Rule(Model, frozen=True):
    operations: frozenset[str] = frozenset()
    resources: tuple[str, ...] = ()

    @property
    def covers_pod_updates(self) -> bool:
        is_of_pods = any(each.partition("/")[0] in ("pods", "*") for each in self.resources)
        return is_of_pods and not self.operations.isdisjoint(("UPDATE", "*"))


class _Webhook(Model, frozen=True):
    rules: tuple[_Rule, ...] = ()


class _Constraints(Model, frozen=True):
    resource_rules: tuple[_Rule, ...] = ()


class _PolicySpec(Model, frozen=True):
    match_constraints: _Constraints = _Constraints()


class _Configuration(Model, frozen=True):
    """Of webhooks, or of a policy."""

    webhooks: tuple[_Webhook, ...] = ()
    spec: _PolicySpec = _PolicySpec()


async def may_judge_pod_updates(client: Client) -> bool:
    """True too if the user may not read them. Their selectors are ignored, which errs the same way."""
    rules: list[_Rule] = []

    async def read(resource: Resource) -> None:
        try:
            async for raw in client.documents(resource):
                found = nesting.decoder(_Configuration)(raw)
                rules.extend(rule for webhook in found.webhooks for rule in webhook.rules)
                rules.extend(found.spec.match_constraints.resource_rules)
        except errors.NotFound:
            pass  # the server does not have this version

    try:
        await for_each(RESOURCES, read)
    except errors.Forbidden:
        return True
    return any(rule.covers_pod_updates for rule in rules)
