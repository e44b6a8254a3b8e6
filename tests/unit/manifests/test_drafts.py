import yaml

from tests.support.command_line import understudy
from tests.support.drafts import drafted
from tests.support.scaling import AUTOSCALED, groupset
from tests.support.specs import standalone


def test_validate_names_every_field_of_a_draft():
    cases = drafted("runtime")
    result = understudy("validate", "-", input=yaml.safe_dump_all(each for each, _ in cases))
    told = [line for line in (result.out + result.err).splitlines() if "upstream's draft" in line]
    fields = [field for _, named in cases for field in named]
    assert (result.code, len(told)) == (0, len(fields)), result
    for field in fields:
        assert sum(f"{field}:" in line or f'{field}"]:' in line for line in told) == fields.count(field), told


def test_validate_refuses_adapters_in_a_set_that_makes_new_groups():
    document = groupset(standalone(**AUTOSCALED), rolloutStrategy={"maxSurge": "1%"})
    result = understudy("validate", "-", input=yaml.safe_dump(document))
    assert result.code == 1 and "autoscale the set instead" in result.out + result.err
