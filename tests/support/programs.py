"""Programs that some tests need and a developer's machine may lack."""

import os
import shutil

import pytest


def skip_outside_ci(reason):
    if os.environ.get("CI"):
        pytest.fail(f"CI must not skip this test: {reason}", pytrace=False)
    pytest.skip(reason)


def program(name):
    return shutil.which(name) or skip_outside_ci(f"{name} is not on PATH")
