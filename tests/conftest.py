import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data_dir():
    folder = Path(os.environ.get("GNNKERNELS_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"no data folder at {folder}; set GNNKERNELS_DATA")
    return folder
