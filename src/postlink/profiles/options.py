"""The settings of llvm-profgen that shape a profile."""

from collections import Counter
from dataclasses import dataclass, fields

from postlink.core.errors import UsageError
from postlink.profiles.model import CUTOFFS
from postlink.profiles.shaping import count_at

NO_LIMIT = -1


@dataclass(frozen=True, kw_only=True)
class ProfileOptions:
    """The defaults are llvm-profgen's. Where one is -1, that means no limit.

    All but the first five are for context-sensitive profiles alone.
    """

    #: Hot counts make up this many millionths of all, and cold ones lie beyond the second figure.
    hot_cutoff: int = 990_000
    cold_cutoff: int = 999_999
    #: Counts to take as the bounds of hot and cold, whatever the cutoffs say.
    hot_count: int | None = None
    cold_count: int | None = None
    #: In extbinary, list all functions, so that the compiler can tell a new one from a cold one.
    list_functions: bool = False

    #: The most callers in a context, and with probes the most calls that are taken from a stack.
    max_depth: int = NO_LIMIT
    max_stack_depth: int = NO_LIMIT
    #: The longest cycle of recursive calls that is reduced to one round.
    longest_recursion: int = NO_LIMIT
    #: With probes, restore the frames that were lost to chains of tail calls, up to this length.
    infer_tail_calls: bool = True
    longest_tail_chain: int = NO_LIMIT
    #: Merge cold contexts by their innermost `cold_depth` functions. None: unless pre-inlining.
    merge_cold: bool | None = None
    cold_depth: int = 1
    #: Write contexts as inlined calls of their callers, and not each with all its callers.
    nested: bool = True
    #: Add each nested context to its function's own profile too.
    duplicate_into_base: bool = False

    #: Keep only the contexts that are worth inlining, and mark them for the compiler.
    preinline: bool = True
    #: Inline just what the recorded build did.
    replay_inlining: bool = False
    #: Measure functions in bytes, and not in lines or probes.
    sizes_in_bytes: bool = True
    #: Bounds on a callee's size: the first at a cold call, 100 times the second at the hottest.
    cold_inline_threshold: int = 0
    hot_inline_threshold: int = 1500
    #: How many times larger a callee may be where the recorded build inlined it.
    inlined_before_factor: int = 100
    #: How many times its size a caller may grow to, and the bounds of that limit.
    growth_limit: int = 12
    smallest_limit: int = 100
    largest_limit: int = 50_000
    #: Among functions that call one another, follow the hottest calls first.
    sort_cycles: bool = True

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            least = 1 if each.name == "cold_depth" else NO_LIMIT if each.default == NO_LIMIT else 0
            if value is not None and value < least:
                raise UsageError(f"{each.name} must be at least {least}, not {value}")
            if each.name.endswith("cutoff") and value > CUTOFFS[-1]:
                raise UsageError(f"{each.name} must be at most {CUTOFFS[-1]}, not {value}")

    def hot_from(self, counts: Counter[int]) -> int:
        return count_at(counts, self.hot_cutoff) if self.hot_count is None else self.hot_count

    def cold_below(self, counts: Counter[int]) -> int:
        return count_at(counts, self.cold_cutoff) if self.cold_count is None else self.cold_count
