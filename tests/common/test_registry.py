import sys

import pytest

from common.errors import UserError
from common.registry import bare_name


@pytest.fixture
def shapes(tmp_path, monkeypatch):
    variant = "from shapes import SHAPES\n@SHAPES.register({0!r})\nclass {0}: pass\n"
    (tmp_path / "shapes").mkdir()
    (tmp_path / "shapes/__init__.py").write_text("from common.registry import *\nSHAPES = Registry('shape', 'shapes')")
    (tmp_path / "shapes/ball.py").write_text(variant.format("ball"))
    (tmp_path / "my_shapes.py").write_text(variant.format("ring"))
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("shapes").SHAPES
    for module in ("shapes", "shapes.ball", "my_shapes"):
        sys.modules.pop(module, None)


def test_a_new_file_in_the_package_is_found(shapes):
    assert shapes["ball"].__name__ == "ball"
    assert shapes.reference("ball") == "ball"


def test_a_users_module_is_imported_only_when_it_is_named(shapes):
    with pytest.raises(UserError, match="choose one of ball, or give MODULE:ring"):
        shapes[bare_name("my_shapes:ring")]
    assert shapes["my_shapes:ring"] is shapes["ring"]
    assert shapes.reference("ring") == "my_shapes:ring"
    with pytest.raises(UserError, match="cannot import absent"):
        shapes["absent:ring"]


def test_a_name_cannot_be_taken_twice(shapes):
    shapes.names()
    with pytest.raises(UserError, match="already the shape 'ball'"):
        shapes.register("ball")(int)
