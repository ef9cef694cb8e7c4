"""One name, one meaning: whoever searches the source for a class finds only that one."""

import ast
from collections import defaultdict

from kit import PROJECT


def iter_type_names(path):
    for node in ast.parse(path.read_bytes()).body:
        if isinstance(node, ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.AnnAssign) and ast.unparse(node.annotation) == "TypeAlias":
            yield node.target.id


def test_no_two_modules_offer_a_type_of_one_name():
    source, modules = PROJECT / "src/postlink", defaultdict(list)
    for path in source.rglob("*.py"):
        for name in iter_type_names(path):
            if not name.startswith("_"):
                modules[name].append(str(path.relative_to(source)))
    assert modules["Binary"] == ["program/binary.py"]
    assert {name: paths for name, paths in modules.items() if len(paths) > 1} == {}
