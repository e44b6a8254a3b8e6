"""A group says so for as long as it uses a field that we do not serve, whatever else is wrong with it."""

from tests.simulation.checks.check import MOMENT, Check, Doubt
from tests.simulation.world.cluster import GROUPS


class Drafts(Check):
    def group_at_rest(self, group):
        is_used = any("lifecycle" in role for role in group.stored.body["spec"]["roles"])
        if is_used != group.is_true("FieldsIgnored"):
            excuse = self.judge.refusals.excuse(f"{GROUPS}/status")
            yield Doubt("5-draft-untold", group.name, f"FieldsIgnored should be {is_used}", MOMENT, excuse)
