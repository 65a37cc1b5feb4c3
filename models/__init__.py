"""The torch side of labelloop: encoders, trainers and device selection.

Importing this package disables the telemetry of its dependencies. Python runs this file before any submodule,
so the variables are set before a submodule imports a library that reads them.
"""

import os
import sys

# ONNX Runtime reads this when it initializes, and otherwise uploads events and stores a device identifier.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# This covers huggingface_hub, hf_xet, transformers and kernels.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# transformers otherwise asks a Hugging Face service to convert a model that has no safetensors weights.
os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"

# huggingface_hub copies its variable into a constant on import, which may have happened already.
if _hub_constants := sys.modules.get("huggingface_hub.constants"):
    vars(_hub_constants)["HF_HUB_DISABLE_TELEMETRY"] = True
