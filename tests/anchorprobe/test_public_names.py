"""What `dir`, editors and type checkers see of the three public packages."""

import ast
import importlib
from pathlib import Path

import pytest

PUBLIC = {
    "anchorprobe": ["UserError", "compare", "features", "load", "results", "run"],
    "anchoring": ["Anchored", "draw_mask", "draw_references", "masked_loss", "widen_stem"],
    "probe": ["LinearProbe", "logistic_path"],
}


@pytest.mark.parametrize(("name", "public"), PUBLIC.items(), ids=PUBLIC)
def test_each_public_name_is_listed_and_is_what_a_type_checker_is_told(name, public):
    package = importlib.import_module(name)
    assert package.__all__ == public
    assert set(public) <= set(dir(package))
    statements = ast.walk(ast.parse(Path(package.__file__).read_text()))
    told = {alias.name: node.module for node in statements if isinstance(node, ast.ImportFrom) for alias in node.names}
    for one in public:
        assert getattr(importlib.import_module(told[one]), one) is getattr(package, one)
    assert not hasattr(package, "missing")


def test_dir_shows_no_plumbing():
    assert dir(importlib.import_module("anchorprobe")) == PUBLIC["anchorprobe"]
