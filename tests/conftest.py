import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data_dir():
    folder = os.environ.get("UNPOOLED_DATA_DIR")
    if not folder:
        pytest.skip("UNPOOLED_DATA_DIR does not name the folder of public data sets")
    return Path(folder).resolve()
