"""What users stored with a release opens whole in every later one."""

import shutil
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

from tests import released

ARCHIVES = {path.stem: path for path in Path(released.__file__).parent.glob("*.zip")}


def test_this_version_has_its_archive():
    assert version("dossel") in ARCHIVES, "run `python -m tests.released`"


@pytest.mark.parametrize("read", released.READERS)
@pytest.mark.parametrize("release", sorted(ARCHIVES))
def test_stored_files_read_as_they_did(tmp_path, release, read):
    shutil.unpack_archive(ARCHIVES[release], tmp_path)
    now = read(tmp_path)
    with np.load(tmp_path / f"{read.__name__}.npz") as then:
        assert set(now) == set(then)
        for name, values in then.items():
            assert values.size
            if name == "shares":  # maps round to a percent, and processors differ in the last bits
                np.testing.assert_allclose(now[name], values, atol=0.011)
            else:
                np.testing.assert_array_equal(now[name], values, name)
