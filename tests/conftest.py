import os
from pathlib import Path

import pytest
from hypothesis import settings

for threads in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):  # the tests already fill the cores
    os.environ.setdefault(threads, "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of published data sets, which are not part of the project."""
    if not os.environ.get("POLYHEDGE_DATA"):
        pytest.skip("POLYHEDGE_DATA is not set")
    return Path(os.environ["POLYHEDGE_DATA"]).resolve()
