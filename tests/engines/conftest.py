import pytest

from tests.support.conformance import without_fusion


@pytest.fixture(autouse=True)
def general_engines_only():
    """These tests count parts, and fused regions would add their own. Workers still have them."""
    with without_fusion():
        yield
