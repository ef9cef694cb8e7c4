"""Read the side tables that compilers leave in binaries.

Start with `open`, which returns a `Binary`. Only the names exported here are offered to users.

Inside, each layer imports only those below it: `cli`, `writers`, `analysis`, `binary`, `image`,
then `tables`, `code` and `recordings`, then `objfile`, and `core`.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from postlink.analysis.calls.queries import call_graph as call_graph
    from postlink.analysis.cgdata.groups import MergeCosts as MergeCosts
    from postlink.analysis.cgdata.merge import merge_codegen_data as merge_codegen_data
    from postlink.analysis.cgdata.merge import read_codegen_data as read_codegen_data
    from postlink.analysis.cgdata.report import codegen_report as codegen_report
    from postlink.analysis.diff import diff as diff
    from postlink.analysis.flow.graphs import flow_graphs as flow_graphs
    from postlink.analysis.heat import hot as hot
    from postlink.analysis.inspection import inspect as inspect
    from postlink.analysis.kernel.relocate import relocate_kernel as relocate_kernel
    from postlink.analysis.kernel.repair import repair_kernel as repair_kernel
    from postlink.analysis.kernel.sites import kernel_sites as kernel_sites
    from postlink.analysis.kernel.verify import verify_kernel as verify_kernel
    from postlink.analysis.layout.bolt import bolt_profile as bolt_profile
    from postlink.analysis.layout.plan import plan_layout as plan_layout
    from postlink.analysis.sample_profile.generate import sample_profile as sample_profile
    from postlink.analysis.sql import sql as sql
    from postlink.analysis.stack.depths import stack_depths as stack_depths
    from postlink.analysis.virtual_calls import virtual_calls as virtual_calls
    from postlink.binary import Binary as Binary
    from postlink.binary import open as open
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
    from postlink.recordings.sampler.record import record as record
    from postlink.writers.bolt import write_bolt_profile as write_bolt_profile
    from postlink.writers.cgdata import write_codegen_data as write_codegen_data
    from postlink.writers.flow_graph import draw_flow_graph as draw_flow_graph
    from postlink.writers.propeller import write_clusters as write_clusters
    from postlink.writers.propeller import write_symbol_order as write_symbol_order
    from postlink.writers.report import write_report as write_report
    from postlink.writers.sample_profile import write_sample_profile as write_sample_profile

# The same names again, each imported on first use, so that `postlink --help` starts at once.
_NAMES_BY_MODULE = {
    "analysis.calls.queries": "call_graph",
    "analysis.cgdata.groups": "MergeCosts",
    "analysis.cgdata.merge": "merge_codegen_data read_codegen_data",
    "analysis.cgdata.report": "codegen_report",
    "analysis.diff": "diff",
    "analysis.flow.graphs": "flow_graphs",
    "analysis.heat": "hot",
    "analysis.inspection": "inspect",
    "analysis.kernel.relocate": "relocate_kernel",
    "analysis.kernel.repair": "repair_kernel",
    "analysis.kernel.sites": "kernel_sites",
    "analysis.kernel.verify": "verify_kernel",
    "analysis.layout.bolt": "bolt_profile",
    "analysis.layout.plan": "plan_layout",
    "analysis.sample_profile.generate": "sample_profile",
    "analysis.sql": "sql",
    "analysis.stack.depths": "stack_depths",
    "analysis.virtual_calls": "virtual_calls",
    "binary": "Binary open",
    "core.parallel": "Workers",
    "core.table": "Table",
    "recordings.sampler.record": "record",
    "writers.bolt": "write_bolt_profile",
    "writers.cgdata": "write_codegen_data",
    "writers.flow_graph": "draw_flow_graph",
    "writers.propeller": "write_clusters write_symbol_order",
    "writers.report": "write_report",
    "writers.sample_profile": "write_sample_profile",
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
