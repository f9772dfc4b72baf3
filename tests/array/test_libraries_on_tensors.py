import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_scikit_learn_scipy_and_einops_take_tensors_and_agree_with_numpy():
    """It needs a process of its own, as SciPy reads this setting when it is imported."""
    script = Path(__file__).with_name("library_calls.py")
    subprocess.run([sys.executable, script], env=os.environ | {"SCIPY_ARRAY_API": "1"}, check=True)
