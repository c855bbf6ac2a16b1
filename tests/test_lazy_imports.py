import ast
from pathlib import Path

import pytest

from course_lib import data, metrics


@pytest.mark.parametrize("package", [data, metrics])
def test_every_name_that_type_checkers_see_is_offered(package):
    nodes = ast.walk(ast.parse(Path(package.__file__).read_text("utf-8")))
    for node in (node for node in nodes if isinstance(node, ast.ImportFrom)):
        for name in (alias.name for alias in node.names):
            assert getattr(package, name) is getattr(__import__(node.module, fromlist=[name]), name)
            assert name in dir(package) and name in package.__all__
    assert not hasattr(package, "no_such_name")
