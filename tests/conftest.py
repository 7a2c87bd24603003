import os
from pathlib import Path

import pytest

# Workers that train at the same time have more threads than there are cores, so a waiting thread must not spin.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


@pytest.fixture(scope="session")
def data():
    """The directory of public measurements and recordings, which are not in the repository."""
    directory = os.environ.get("EDGE_ANC_DATA")
    if not directory:
        pytest.skip("EDGE_ANC_DATA does not name a directory of measurements and recordings")
    return Path(directory).resolve()
