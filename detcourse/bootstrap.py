"""The first step of `make`: a virtual environment, with the build of PyTorch that suits it.

Run as ``python -m detcourse.bootstrap FOLDER CPU_INDEX``, with nothing installed.
"""

import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

PATIENCE = 15
"""The seconds that the index of CPU builds has to answer in."""

_NVIDIA = "0x10de"


def obstacle() -> str | None:
    """Why PyTorch cannot be installed for this Python, and what to do instead."""
    if sys.platform == "darwin" and platform.machine() == "x86_64":
        return (
            "PyTorch 2.11 and later have no build for Intel Macs. Take the course on Colab: see "
            "docs/students.md. If this Mac has an Apple chip, this Python is an Intel build: "
            "install one for arm64, and name it with make PYTHON=..."
        )
    if sysconfig.get_platform() == "win-arm64":
        return (
            "pip finds no PyTorch for Windows on ARM. Take the course in WSL or on Colab: see "
            "docs/students.md."
        )
    return None


def has_nvidia_card(bus: Path = Path("/sys/bus/pci/devices")) -> bool:
    """A card shows on the bus before its driver is installed. WSL shows only the driver's tool."""
    vendors = (file.read_text().strip() for file in bus.glob("*/vendor"))
    return _NVIDIA in vendors or shutil.which("nvidia-smi") is not None


def install_cpu_build(python: Path, index: str) -> None:
    """Try to install torch and torchvision from `index`. Whatever happens, the course's own
    installation follows, and brings all that is still missing."""
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
    wanted = [line for line in project["project"]["dependencies"] if line.startswith("torch")]
    pip, source = [str(python), "-m", "pip"], ["--index-url", index, "--only-binary", ":all:"]
    # The user's other sources must not answer in its place. pip would overlook an empty setting.
    alone = os.environ | {"PIP_EXTRA_INDEX_URL": " ", "PIP_FIND_LINKS": " "}
    print(f"There is no NVIDIA card, so PyTorch's CPU build will do. Asking {index}", flush=True)
    try:
        # pip asks, and not urllib, since it knows the user's proxy and certificates.
        asking = [*pip, "index", "versions", "torch", "--retries", "0", *source]
        subprocess.run(asking, env=alone, check=True, capture_output=True, timeout=PATIENCE)
        subprocess.run([*pip, "install", "--no-deps", *source, *wanted], env=alone, check=True)
    except subprocess.SubprocessError:
        print("The CPU build is out of reach. Going on with the usual one, which is 4 GB larger.")


def main(folder: str, cpu_index: str) -> None:
    if reason := obstacle():
        sys.exit(reason)
    if failed := subprocess.call([sys.executable, "-m", "venv", folder]):
        sys.exit(failed)
    # Only on Linux does the usual build bring NVIDIA's libraries.
    if cpu_index and sys.platform == "linux" and not has_nvidia_card():
        install_cpu_build(Path(folder, "bin", "python"), cpu_index)


if __name__ == "__main__":
    main(*sys.argv[1:])
