import pytest

from tests.support.scene import Scene


@pytest.fixture
async def scene(fake):
    """The group controller on three nodes, where a container takes 2 s to be ready and 1 s to stop."""
    scene = Scene(fake)
    await fake.settle()
    return scene
