import pytest

from controllers.api.crds import definitions
from tests.support.replica_sets import Drills


@pytest.fixture
async def drills(fake):
    fake.install(*definitions())
    return Drills(fake)
