"""The shape of the code, where import contracts cannot see it, and the examples in its docstrings."""

import ast
import doctest
import importlib

import pytest

from streamnb.model.features.feature_types import TYPES
from tests.support.commands import ROOT

SOURCES = {path.relative_to(ROOT).as_posix(): path.read_text() for path in sorted((ROOT / "streamnb").rglob("*.py"))}


def files_with(is_wanted):
    return {name for name, source in SOURCES.items() if any(map(is_wanted, ast.walk(ast.parse(source))))}


def outside(files, *places):
    return {name for name in files if not name.removeprefix("streamnb/").startswith(places)}


def compares_with(words):
    def is_wanted(node):
        parts = ast.walk(node) if isinstance(node, ast.Compare) else ()
        return any(isinstance(part, ast.Constant) and part.value in words for part in parts)

    return is_wanted


def uses(*attributes):
    return lambda node: isinstance(node, ast.Attribute) and node.attr in attributes


def test_only_features_ask_which_method_is_in_use():
    asking = files_with(uses("weighted")) | files_with(compares_with({"weighted", "textbook"}))
    assert outside(asking, "model/features/") == {"streamnb/model/spec.py"}, "which tells them"


def test_only_a_feature_asks_for_its_type():
    # `init` chooses types, and so must name them.
    assert outside(files_with(compares_with(set(TYPES))), "model/features/", "onboarding/") == set()


def test_only_ops_make_the_model_learn():
    learning = files_with(lambda node: isinstance(node, ast.Call) and uses("score_and_learn", "unlearn")(node.func))
    assert outside(learning, "model/features/", "model/joint/", "model/mixers/") == {
        "streamnb/model/ops.py",
        "streamnb/model/describe.py",
        "streamnb/model/warm_up.py",  # of a spare model
    }


@pytest.mark.parametrize("name", [name for name, source in SOURCES.items() if ">>> " in source])
def test_the_examples_in_docstrings(name):
    failed, tried = doctest.testmod(importlib.import_module(name.removesuffix(".py").replace("/", ".")))
    assert tried and not failed
