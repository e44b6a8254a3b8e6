"""What a blueprint's containers say about how requests find its pods."""

import re
from collections.abc import Iterator
from functools import lru_cache

from understudy.controllers.rbg.template.blueprint import Blueprint
from understudy.controllers.rbg.template.meaning import without_nulls
from understudy.runtime.objects import Json

# The flag of sglang-router, smg, vllm-router and production-stack. Only the last takes a value.
_WATCHES_PODS = re.compile(r"""--service-discovery(?![\w-])(?![=\s\\"']*static\b)""")
# Only the module tells: sglang-router also installs a command named `smg`.
_HEEDS_READINESS = re.compile(r"-m\s*smg\b")


@lru_cache(maxsize=64)
def has_probe(blueprint: Blueprint) -> bool:
    """Without one, a pod is Ready before it listens, so its readiness cannot protect a request."""
    return any(each.get("readinessProbe") or each.get("startupProbe") for each in _containers(blueprint))


@lru_cache(maxsize=64)
def runs_gate_blind_router(blueprint: Blueprint) -> bool:
    """Whether it runs a router that watches pods, and may go on using one whose readiness gate is shut."""
    lines = map(_command_line, _containers(blueprint))
    return any(_WATCHES_PODS.search(line) and not _HEEDS_READINESS.search(line) for line in lines)


def _containers(blueprint: Blueprint) -> Iterator[Json]:
    for part in blueprint.parts.values():
        spec = without_nulls(part.template["spec"])
        for injection in part.injections:
            injection.apply(spec)
        yield from spec["containers"]
        yield from (each for each in spec.get("initContainers", ()) if each.get("restartPolicy") == "Always")


def _command_line(container: Json) -> str:
    """With the variables' values, since a script may take its flags from one."""
    values = [variable.get("value", "") for variable in container.get("env", ())]
    return " ".join(map(str, [*container.get("command", ()), *container.get("args", ()), *values]))
