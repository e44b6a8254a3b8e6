import pytest
from hypothesis.internal.conjecture import providers
from hypothesis.internal.constants_ast import Constants


@pytest.fixture(scope="session", autouse=True)
def fixed_examples():
    """Hypothesis draws literals from the loaded modules, so even derandomized examples would change with
    the selection of tests, and with any edit. It has no setting for that."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(providers, "_get_local_constants", Constants)
        providers.CONSTANTS_CACHE.cache.clear()
        yield
