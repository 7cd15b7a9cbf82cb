"""Imports run one way."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter

import neuronet as nn
from tests.manual import ROOT

# A part imports only from those after it.
ORDER = """
__main__ cli __init__ trading porting checking net
latest persistence summary series divergence passes records model building
layers ops
market formats presets inputs moving
device
settings library description type_codes text files arguments errors
""".split()  # noqa: SIM905
TRADING_ORDER = """
__init__ live event_run event_forecast event_models stages recipe learning report runs inputs tester
outcome symbols terms watcher
""".split()  # noqa: SIM905


def imported(node):
    """The full names of all that is imported below a node, within functions too, but not for annotations alone."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield from ((f"{node.module}." if isinstance(node, ast.ImportFrom) else "") + each.name for each in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported(child)


IMPORTS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): set(imported(ast.parse(path.read_bytes())))
    for path in (ROOT / "neuronet").rglob("*.py")
}
OWN = [(module, name) for module, names in IMPORTS.items() for name in names if name.startswith("neuronet.")]


def part(name, depth=1):
    return name.split(".")[depth]


def test_imports_run_one_way():
    assert set(map(part, IMPORTS)) == set(ORDER)
    assert not [(module, name) for module, name in OWN if ORDER.index(part(name)) < ORDER.index(part(module))]


def test_imports_run_one_way_within_trading():
    assert {part(module, 2) for module in IMPORTS if part(module) == "trading"} == set(TRADING_ORDER)
    inner = [(module, name) for module, name in OWN if part(module) == part(name) == "trading"]
    assert not [pair for pair in inner if TRADING_ORDER.index(part(pair[1], 2)) < TRADING_ORDER.index(part(pair[0], 2))]


def test_no_modules_import_one_another():
    sorter = TopologicalSorter()
    for module, name in OWN:
        owner = name.rpartition(".")[0]
        sorter.add(
            module, next(each for each in (name, f"{name}.__init__", owner, f"{owner}.__init__") if each in IMPORTS)
        )
    assert set(sorter.static_order()) >= {module for module, _ in OWN}


def test_only_the_device_meets_opencl():
    users = {part(module) for module, names in IMPORTS.items() for name in names if name.startswith("pyopencl")}
    assert users == {"device"}


def test_files_and_market_data_need_no_device():
    """The market shares only the names of arrays' types with it."""
    used = {(part(module), name) for module, name in OWN if part(name) == "device"}
    assert not [name for user, name in used if user == "formats"]
    assert {name.rpartition(".")[0] for user, name in used if user == "market"} <= {"neuronet.device.tensor"}


def test_the_package_starts_light_and_has_all_its_names():
    code = "import sys, neuronet; print(*{'pandas', 'matplotlib', 'lark', 'jax', 'torch'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, check=True).stdout.strip() == b""
    assert all(hasattr(nn, name) for name in dir(nn))
