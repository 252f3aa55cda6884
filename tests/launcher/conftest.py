import contextlib

import pytest

from support.power import Ext4


@pytest.fixture
def workshop(workshop):
    """In this tier every app gets the stub environment."""
    workshop.uses_stub = True
    return workshop


@pytest.fixture
def disk(tmp_path):
    with contextlib.closing(Ext4(tmp_path / "disk")) as made:
        yield made
