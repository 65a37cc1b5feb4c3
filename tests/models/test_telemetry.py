import os
import subprocess
import sys
from pathlib import Path

import pytest

import models

pytestmark = pytest.mark.integration

VARIABLES = ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY", "DISABLE_SAFETENSORS_CONVERSION")


def run_python(source):
    """Return the output of `source` in a new interpreter that inherits none of `VARIABLES`."""
    environment = {name: value for name, value in os.environ.items() if name not in VARIABLES}
    project_root = Path(models.__file__).parents[1]
    command = [sys.executable, "-c", source]
    return subprocess.check_output(command, env=environment, cwd=project_root, text=True, timeout=120).split()


def test_models_sets_variables_before_onnxruntime_is_imported():
    source = f"""
import os, sys

class ImportObserver:
    def find_spec(self, name, path, target=None):
        if name == "onnxruntime":
            print(*(os.environ.get(variable) for variable in {VARIABLES}), flush=True)
            os._exit(0)

sys.meta_path.insert(0, ImportObserver())
import models.device
"""
    assert run_python(source) == ["1", "1", "1"]


@pytest.mark.parametrize("imports", ["models, huggingface_hub.constants", "huggingface_hub.constants, models"])
def test_models_disables_hub_telemetry_in_any_import_order(imports):
    assert run_python(f"import {imports}; print(huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY)") == ["True"]


def test_hub_module_does_not_import_torch():
    assert run_python("import sys, models.hub; print('torch' in sys.modules)") == ["False"]
