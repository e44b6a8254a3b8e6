"""Checks, before the operator starts, that the cluster has our CRDs and not another operator's."""

from collections.abc import Collection

import anyio

from understudy.controllers.api.crds import INSTALL_COMMAND
from understudy.runtime.errors import SetupError
from understudy.runtime.kube import discovery
from understudy.runtime.kube.client import Client
from understudy.runtime.objects import Resource

UPSTREAM_ONLY = Resource("workloads.x-k8s.io/v1alpha2", "RoleInstanceSet", "roleinstancesets")
"""sgl-project/rbg serves the same kinds as we do, and this one besides."""
_LOOKS = 5


async def check(client: Client, needed: Collection[Resource]) -> None:
    runs_groups = any(resource.group == UPSTREAM_ONLY.group for resource in needed)
    for look in range(_LOOKS):
        if look:  # CRDs that were applied a moment ago take a moment to be served
            await anyio.sleep(0.5)
        missing = await discovery.missing(client, [UPSTREAM_ONLY, *needed])
        if runs_groups and UPSTREAM_ONLY not in missing:
            raise SetupError(
                f"sgl-project/rbg is installed here (found the CRD {UPSTREAM_ONLY}), and two operators "
                "would fight over the same groups; take them over with `understudy adopt` (docs/from-rbg.md)"
            )
        missing = [resource for resource in missing if resource != UPSTREAM_ONLY]
        if not missing:
            return
    raise SetupError(
        f"CRDs are not installed ({', '.join(resource.plural for resource in missing)}); "
        f"run: {INSTALL_COMMAND}"
    )
