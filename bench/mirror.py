"""Mirror: from process start, give each existing Mirror its ConfigMap and its Ready condition."""

import sys
from collections.abc import Sequence
from pathlib import Path

import yaml

from bench.census import census
from bench.options import ROOT, Figures, Options
from bench.rig import rig
from understudy.runtime.objects import Json
from understudy.runtime.tasks import for_each
from understudy.runtime.testing.pods import is_ready


async def ours(options: Options) -> Figures:
    return await _run(options, [sys.executable, ROOT / "examples/mirror.py"])


async def peer(options: Options) -> Figures:
    return await _run(options, options.mirror_peer)


async def _run(options: Options, command: Sequence[str | Path]) -> Figures:
    crd = yaml.safe_load((ROOT / "examples/mirror-crd.yaml").read_text())
    count = options.mirrors
    async with rig([crd], options) as bench:
        await for_each([_mirror(n) for n in range(count)], bench.api.create)
        async with (
            census(bench.api, "mirrors", is_ready) as mirrors,
            census(bench.api, "configmaps", _is_copy) as copies,
            bench.step("sync"),
        ):
            bench.spawn(command)
            await mirrors.reaches({True: count})
            await copies.until(lambda: copies.counts[True] == count)
        return bench.figures | {"mirrors": count, "memory_mib": bench.memory_mib()}


def _mirror(number: int) -> Json:
    name = f"mirror-{number}"
    return {
        "apiVersion": "example.com/v1",
        "kind": "Mirror",
        "metadata": {"name": name},
        "spec": {"value": f"value of {name}"},
    }


def _is_copy(config_map: Json) -> bool:
    return bool(config_map.get("data") == {"value": f"value of {config_map['metadata']['name']}"})
