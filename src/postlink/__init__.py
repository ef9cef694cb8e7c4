"""Read the side tables that compilers leave in binaries.

Start with `open`, which returns a `Binary`. Only the names exported here are offered to users.

Inside, each layer imports only those below it: `cli`, `jobs`, `profiles`, then `program` and
`recordings`, then `tables`, `dwarf` and `arch`, then `objfile`, and `core`.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from postlink.core.errors import AbsentError as AbsentError
    from postlink.core.errors import CorruptError as CorruptError
    from postlink.core.errors import FileError as FileError
    from postlink.core.errors import LimitError as LimitError
    from postlink.core.errors import PostlinkError as PostlinkError
    from postlink.core.errors import PostlinkWarning as PostlinkWarning
    from postlink.core.errors import UnsupportedError as UnsupportedError
    from postlink.core.errors import UsageError as UsageError
    from postlink.core.parallel import Workers as Workers
    from postlink.core.table import Table as Table
    from postlink.jobs.calls.queries import call_graph as call_graph
    from postlink.jobs.cgdata.groups import MergeCosts as MergeCosts
    from postlink.jobs.cgdata.merge import merge_codegen_data as merge_codegen_data
    from postlink.jobs.cgdata.merge import read_codegen_data as read_codegen_data
    from postlink.jobs.cgdata.report import codegen_report as codegen_report
    from postlink.jobs.diff.compare import diff as diff
    from postlink.jobs.hot.drawing import draw_flow_graph as draw_flow_graph
    from postlink.jobs.hot.heat import hot as hot
    from postlink.jobs.inspect.inspection import inspect as inspect
    from postlink.jobs.kernel.relocate import relocate_kernel as relocate_kernel
    from postlink.jobs.kernel.repair import repair_kernel as repair_kernel
    from postlink.jobs.kernel.sites import kernel_sites as kernel_sites
    from postlink.jobs.kernel.verify import verify_kernel as verify_kernel
    from postlink.jobs.layout.bolt import bolt_profile as bolt_profile
    from postlink.jobs.layout.plan import plan_layout as plan_layout
    from postlink.jobs.profgen.generate import sample_profile as sample_profile
    from postlink.jobs.report.page import write_report as write_report
    from postlink.jobs.sql.query import sql as sql
    from postlink.jobs.stack.depths import stack_depths as stack_depths
    from postlink.jobs.vtables.sites import virtual_calls as virtual_calls
    from postlink.profiles.flow.graphs import flow_graphs as flow_graphs
    from postlink.profiles.formats.clusters import write_clusters as write_clusters
    from postlink.profiles.formats.clusters import write_symbol_order as write_symbol_order
    from postlink.profiles.formats.fdata import write_bolt_profile as write_bolt_profile
    from postlink.profiles.formats.llvm import write_sample_profile as write_sample_profile
    from postlink.program.binary import Binary as Binary
    from postlink.program.binary import open as open
    from postlink.recordings.sampler.record import record as record
    from postlink.tables.cgdata.writer import write_codegen_data as write_codegen_data

# The same names again, each imported on first use, so that `postlink --help` starts at once.
_NAMES_BY_MODULE = {
    "jobs.calls.queries": "call_graph",
    "jobs.cgdata.groups": "MergeCosts",
    "jobs.cgdata.merge": "merge_codegen_data read_codegen_data",
    "jobs.cgdata.report": "codegen_report",
    "jobs.diff.compare": "diff",
    "profiles.flow.graphs": "flow_graphs",
    "jobs.hot.heat": "hot",
    "jobs.inspect.inspection": "inspect",
    "jobs.kernel.relocate": "relocate_kernel",
    "jobs.kernel.repair": "repair_kernel",
    "jobs.kernel.sites": "kernel_sites",
    "jobs.kernel.verify": "verify_kernel",
    "jobs.layout.bolt": "bolt_profile",
    "jobs.layout.plan": "plan_layout",
    "jobs.profgen.generate": "sample_profile",
    "jobs.sql.query": "sql",
    "jobs.stack.depths": "stack_depths",
    "jobs.vtables.sites": "virtual_calls",
    "program.binary": "Binary open",
    "core.parallel": "Workers",
    "core.table": "Table",
    "recordings.sampler.record": "record",
    "profiles.formats.fdata": "write_bolt_profile",
    "tables.cgdata.writer": "write_codegen_data",
    "jobs.hot.drawing": "draw_flow_graph",
    "profiles.formats.clusters": "write_clusters write_symbol_order",
    "jobs.report.page": "write_report",
    "profiles.formats.llvm": "write_sample_profile",
    "core.errors": "AbsentError CorruptError FileError LimitError PostlinkError PostlinkWarning "
    "UnsupportedError UsageError",
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'postlink' has no attribute {name!r}")
        return getattr(importlib.import_module(f"postlink.{_MODULE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
