import subprocess
import sys

_SCRIPT = """
import sys
from pgssd.app.process import import_monai_deploy

import_monai_deploy()
import pgssd.app.application

assert "monai.deploy.core" in sys.modules and "monai.transforms" not in sys.modules
import monai

assert monai.inferers.sliding_window_inference
"""


def test_the_application_loads_without_monai_which_still_imports_later():
    subprocess.run([sys.executable, "-c", _SCRIPT], check=True)
