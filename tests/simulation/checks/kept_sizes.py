"""A role that has lost its adapter keeps its size until its `replicas` is edited."""

from collections import defaultdict

from tests.simulation.checks.check import Check
from tests.simulation.checks.terms import last_size
from tests.simulation.world.cluster import GROUPS


class KeptSizes(Check):
    """The other checks take the status's word for a kept size. This one checks that word."""

    def __init__(self, judge):
        super().__init__(judge)
        self.cluster.on(GROUPS, self._group_changed)
        self._edited_in = defaultdict(int)
        """By group and role, the last generation that changed its `replicas` or gave it an adapter."""

    def _group_changed(self, old, new):
        if not (old and new):
            return
        specs, before, after = _by_name(old, "spec", "roles"), _statuses(old), _statuses(new)
        for name, spec in _by_name(new, "spec", "roles").items():
            key, earlier = (new.meta["uid"], name), specs.get(name, {})
            if earlier.get("replicas") != spec["replicas"] or _is_enabled(spec) > _is_enabled(earlier):
                self._edited_in[key] = new.meta["generation"]
            was, now = before.get(name, {}), after.get(name, {})
            if not was.get("override") or old.body["status"]["observedGeneration"] < self._edited_in[key]:
                continue
            if not now.get("override") and was["override"]["declaredReplicas"] == spec["replicas"]:
                self.fail("size-forgotten", f"{name} goes back to its own replicas, which nobody has edited")
            is_kept = was["override"].get("adapterRemoved") and was["override"] == now.get("override")
            if is_kept and last_size(was) != last_size(now):
                self.fail("size-not-kept", f"{name} goes from {last_size(was)} to {last_size(now)}")


def _is_enabled(spec):
    return spec.get("scalingAdapter", {}).get("enable", False)


def _statuses(stored):
    return _by_name(stored, "status", "roleStatuses")


def _by_name(stored, part, field):
    return {each["name"]: each for each in stored.body.get(part, {}).get(field, ())}
