"""The manifests and the model folder of the MONAI Application Package, made from `app.yaml` as its image is built."""

import json
import os
import shutil
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from pgssd.models.weights_file import SHIPPED
from pgssd.settings import NETWORKS

_API_VERSION = "1.0.0"


def write_manifests() -> None:
    """Write them where the image's `HOLOSCAN_` variables say."""
    paths = {name: value for name, value in os.environ.items() if name.startswith("HOLOSCAN_")}
    config = yaml.safe_load(Path(paths["HOLOSCAN_CONFIG_PATH"]).read_text())
    for name in NETWORKS:
        folder = Path(paths["HOLOSCAN_MODEL_PATH"], name)
        folder.mkdir(parents=True)
        shutil.copy(SHIPPED / f"{name}.safetensors", folder)
    for variable, describe in (("HOLOSCAN_APP_MANIFEST_PATH", _application), ("HOLOSCAN_PKG_MANIFEST_PATH", _package)):
        path = Path(paths[variable])
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(describe(config, paths), indent=2) + "\n")


def _application(config: dict[str, Any], paths: dict[str, str]) -> dict[str, Any]:
    application, workdir = config["application"], paths["HOLOSCAN_WORKDIR"]
    return {
        "apiVersion": _API_VERSION,
        "type": "application",
        "command": json.dumps([sys.executable, paths["HOLOSCAN_APPLICATION"]]),
        "environment": paths,
        **{
            side: {
                "path": os.path.relpath(paths[f"HOLOSCAN_{side.upper()}_PATH"], workdir) + "/",
                "formats": application[f"{side}-formats"],
            }
            for side in ("input", "output")
        },
        "readiness": None,
        "liveness": None,
        "sdk": "monai-deploy",
        "sdkVersion": version("monai-deploy-app-sdk"),
        "timeout": 0,
        "version": application["version"],
        "workingDirectory": workdir,
    }


def _package(config: dict[str, Any], paths: dict[str, str]) -> dict[str, Any]:
    return {
        "apiVersion": _API_VERSION,
        "applicationRoot": paths["HOLOSCAN_APPLICATION"],
        "modelRoot": paths["HOLOSCAN_MODEL_PATH"],
        "models": [{"name": name, "path": name} for name in NETWORKS],
        "resources": config["resources"],
        "version": config["application"]["version"],
        "platformConfig": "dgpu",
    }


if __name__ == "__main__":
    write_manifests()
