import os
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or onnxruntime, which checks exports, would call home


@pytest.fixture(scope="session")
def data_dir():
    folder = os.environ.get("UNPOOLED_DATA_DIR")
    if not folder:
        pytest.skip("UNPOOLED_DATA_DIR does not name the folder of public data sets")
    return Path(folder).resolve()
