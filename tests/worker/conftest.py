import uuid

import pytest

from support.folder import PROBE


@pytest.fixture
def project(folder, phoenix):
    """A Phoenix project of this test's own, which the folder's worker tails with the probe."""
    name = f"test-{uuid.uuid4().hex[:8]}"
    folder.env |= {"PHOENIX_COLLECTOR_ENDPOINT": phoenix.url, "PHOENIX_PROJECT_NAME": name}
    folder.configure(PROBE)
    return name
