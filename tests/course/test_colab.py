"""A plain installation, which is Colab's, changes none of Colab's packages."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from detcourse import course


def test_colab_s_versions_meet_the_requirements():
    lines = Path(__file__).with_name("colab.txt").read_text().splitlines()
    pins = (line.split("==") for line in lines if not line.startswith("#"))
    colab = {canonicalize_name(name): version for name, version in pins}
    project = tomllib.loads((course.ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    required = map(Requirement, project["dependencies"])
    wanted = {canonicalize_name(package.name): package.specifier for package in required}
    assert [name for name in colab if name in wanted and colab[name] not in wanted[name]] == []
    # Each of these was installed beside Colab's versions, and changed none. Try a new one too.
    assert wanted.keys() - colab.keys() <= {
        *("jupyterlab", "jupyterlab-server", "landlock", "latex2mathml", "msgspec"),
        *("onnx", "onnxruntime", "onnxscript", "pyseccomp", "sphinx-revealjs", "ziamath"),
    }
