import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

# Two test processes share two cores, and spinning OpenMP threads would slow both many times over.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def test_data():
    folder = Path(os.environ.get("SGG_TEST_DATA", Path(__file__).parents[2] / "shared" / "data")).resolve()
    if not folder.is_dir():
        pytest.skip(f"no test data at {folder}; set SGG_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def _small(tmp_path_factory):
    from tests.small import build

    return build(tmp_path_factory.mktemp("small"))


@pytest.fixture
def small(_small, tmp_path):
    """A workspace of its own, with generated scenes, random features for both kinds of box, and priors."""
    from sgg.workspace import Workspace

    shutil.copytree(_small.folder, tmp_path / "small")
    return Workspace.open(tmp_path / "small")


@pytest.fixture
def no_gradients():
    import torch

    with torch.no_grad():
        yield
