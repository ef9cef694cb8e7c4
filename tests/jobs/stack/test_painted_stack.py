"""Bounds against the stack that programs really use. `bench_stack_depth` tries many more."""

from typing import NamedTuple

import pytest

from kit.painted_stack import LEVELS, TARGETS, is_close, measured_depth
from kit.stack_programs import causes, depth_of, freestanding, need_tools
from kit.stack_trials import run_trials
from kit.tools import run

pytestmark = pytest.mark.filterwarnings("ignore::postlink.PostlinkWarning")

X86, A64, M3, M0 = "x86-64", "AArch64", "Cortex-M3", "Cortex-M0"
CLANG = (X86, A64, M3)
#: Programs that call through a table, a struct's field and a vtable.
SEEDS = {"-O0": 12, "-O2": 8, "-Oz": 6}


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("target", TARGETS)
def test_random_programs(folder, target, level):
    need_tools(target)
    for trial in run_trials(folder, SEEDS[level], target, level).values():
        assert trial.bounded
        assert trial.fault is None


class Case(NamedTuple):
    source: str
    targets: tuple = (X86,)
    flags: str = "-O2"
    link_flags: tuple = ()
    language: str = "c"


CALLS = "BIG(leaf, 900) KEEP int mid(int x) { USE(300); return leaf(x) + a[0]; }"
CALLS += "int root(void) { return mid(one) + 1; }"
POINTER = "BIG(leaf, 900) int (*volatile p)(int) = leaf; int root(void) { return p(1) + 1; }"
# Calls of a type that has a small target of its own, so that a missed target shows.
DECOY = "BIG(small, 8) int (*volatile q)(int) = small;"
CXX = """
void operator delete(void *, __SIZE_TYPE__) noexcept {}
extern "C" void __cxa_pure_virtual() {}
template <class T> T *hide(T *p) { T *volatile q = p; return q; }
inline void *operator new(__SIZE_TYPE__, void *p) { return p; }
long room[8];
"""
SWITCH = """
BIG(small, 8) BIG(large, 900) int (*volatile given)(int) = large;
int root(void) {
  int (*f)(int) = given;
  switch (one) {
    case 0: f = small; sink = 3;
    case 1: sink = f(1); break;
    case 2: sink = 7; break;
    case 3: sink += 9; break;
    case 4: sink *= 5; break;
    case 5: sink ^= 1;
  }
  return 1;
}"""


def cxx(source, targets=CLANG, flags="-O2"):
    return Case(CXX + source, targets, f"{flags} -fno-rtti", language="c++")


# One for each thing that the tables leave out.
CASES = {
    "return addresses and Thumb calls": Case(CALLS, (*CLANG, M0)),
    "large code model": Case(CALLS, (X86, A64), "-O2 -fno-pic -mcmodel=large"),
    "large position-independent code": Case(CALLS, flags="-O2 -fPIC -mcmodel=large"),
    "long calls": Case(CALLS, (M3,), "-O2 -mlong-calls"),
    "no PLT": Case(CALLS, flags="-O2 -fPIC -fno-plt", link_flags=("--no-relax",)),
    "block sections": Case(SWITCH, flags="-O2 -fbasic-block-sections=all"),
    "structure copy": Case(
        "struct { int w[200]; } s, t; int root(void) { s = t; return 0; }", CLANG, "-O0"
    ),
    "libgcc": Case(
        "volatile unsigned long long w = 1ull << 50; volatile long double d = 3;"
        "int root(void) { return w / (one + 2) + d / one; }",
        (A64, M3, M0),
    ),
    "pointer without type ids": Case(POINTER, (A64,), "-O0"),
    "retpoline": Case(POINTER, flags="-O2 -mretpoline"),
    "GCC's retpoline": Case(
        POINTER, ("x86-64 GCC",), "-O2 -mindirect-branch=thunk -mfunction-return=thunk"
    ),
    "address built from immediates": Case(
        "BIG(leaf, 900) int (*volatile p)(int);"
        f"{DECOY} int root(void) {{ p = leaf; return p(1) + q(1); }}",
        (M3, M0),
        "-O2 -mexecute-only",
    ),
    "packed pointer": Case(
        "BIG(leaf, 900) volatile struct __attribute__((packed)) { char c; int (*f)(int); }"
        f"s = {{1, leaf}}; {DECOY} int root(void) {{ return s.f(1) + 1; }}",
        CLANG,
    ),
    "cast pointer": Case(
        "KEEP int takes_text(char *s) { USE(900); return a[0]; }"
        "KEEP int takes_any(void *s) { return sink; }"
        "int (*volatile p[])(void *) = {takes_any, (int (*)(void *))takes_text};"
        "int root(void) { return p[one](0) + 1; }",
        CLANG,
    ),
    "folded functions": Case(
        "BIG(first, 900) KEEP unsigned second(unsigned x) { USE(900); return a[0] + x; }"
        "KEEP unsigned tiny(unsigned x) { return x; } int (*volatile p)(int) = first;"
        "unsigned (*volatile u[])(unsigned) = {tiny, second}; int other(void) { return p(1); }"
        "int root(void) { return u[one](1) + 1; }",
        flags="-O2 -ffunction-sections",
        link_flags=("--icf=all",),
    ),
    "register set before a case": Case(SWITCH, ("x86-64 GCC", "Cortex-M4F GCC", "Cortex-M0 GCC")),
    "computed goto": Case(
        "BIG(leaf, 900) int root(void) { static void *const to[] = {&&a, &&b};"
        "goto *to[one]; a: return sink; b: return leaf(1) + 2; }",
        (*CLANG, "x86-64 GCC"),
    ),
    "call in inline assembly": Case(
        'BIG(leaf, 900) int root(void) { asm volatile("call leaf" ::: "rax", "rdi"); return 0; }'
    ),
    "indirect call in inline assembly": Case(
        f"KEEP void other(long x) {{ USE(900); }} void (*volatile p)(long) = other; {DECOY}"
        "void unused(void) { p(1); sink = 1; }"
        'int root(void) { q(1); asm volatile("call *p(%%rip)" ::: "rax"); return 0; }'
    ),
    "push in inline assembly": Case(
        'int root(void) { asm volatile(".rept 50; push %rax; .endr; add $400, %rsp"); return 0; }'
    ),
    "assembly that falls into the next function": Case(
        'BIG(leaf, 900) int first(void); int root(void) { return first() + 1; } asm(".text;'
        "first: sub $256, %rsp; call leaf; .type second, @function;"
        'second: sub $256, %rsp; call leaf; add $512, %rsp; ret");'
    ),
    "red zone": Case("int root(void) { USE(120); return a[0]; }", (X86, "x86-64 GCC")),
    "pushed arguments": Case(
        "BIG(leaf, 900) KEEP int many(int n, ...) { return leaf(n) + 1; }"
        "int root(void) { return many(1" + ", sink" * 60 + ") + 1; }",
        CLANG,
    ),
    "realignment": Case(
        "BIG(leaf, 900) int root(void) { volatile char b[8] __attribute__((aligned(256)));"
        "b[one] = 1; return leaf(1) + b[1]; }",
        (*CLANG, M0, "x86-64 GCC"),
    ),
    "realignment with variable arguments": Case(
        "#include <stdarg.h>\nKEEP int leaf(int x, ...) { USE(900); return a[0]; }"
        "KEEP int many(int n, ...) { va_list v; va_start(v, n);"
        "volatile char b[8] __attribute__((aligned(64))); b[one] = va_arg(v, int);"
        "return leaf(1" + ", sink" * 8 + ", &v) + b[1]; }"
        "int root(void) { return many(one, 2) + 1; }",
        ("x86-64 GCC",),
    ),
    "stack probes": Case(
        "BIG(leaf, 70000) int root(void) { return leaf(1) + 1; }",
        (X86, A64, "x86-64 GCC"),
        "-O2 -fstack-clash-protection",
    ),
    "tail calls reuse the frame": Case(
        "BIG(leaf, 900) KEEP int mid(int x) { USE(800); return leaf(a[0]); }"
        "int root(void) { USE(700); return mid(a[0]); }",
        CLANG,
    ),
    "tail calls in a cycle": Case(
        "BIG(leaf, 900) int even(int); KEEP int odd(int n) { return n ? even(n - 1) : leaf(1); }"
        "KEEP int even(int n) { return n ? odd(n - 1) : 0; }"
        "int root(void) { return even(one * 501) + 1; }",
        CLANG,
    ),
    "virtual call": cxx(
        "struct A { virtual int f(int) { return 1; } };"
        "struct B { long x; virtual int g(int) { return 2; } };"
        "struct C : A, B { int g(int) override { USE(900); return a[0] + x; } };"
        'extern "C" int root() { return hide<B>(new (room) C)->g(1) + 1; }'
    ),
    "relative vtables": cxx(
        "struct A { virtual int e(int) { return 1; } virtual int f(int) { return 1; } };"
        "struct C : A { int f(int) override { USE(900); return a[0]; } };"
        f'{DECOY} extern "C" int root() {{ return hide<A>(new (room) C)->f(1) + 1; }}',
        (X86,),
        "-O2 -fexperimental-relative-c++-abi-vtables",
    ),
    "virtual destructor": cxx(
        "struct A { virtual int f(int) { return 1; } virtual ~A() {} };"
        "struct B : A { ~B() { USE(900); } };"
        'extern "C" int root() { A *p = hide<A>(new (room) B); p->f(1); delete p; return 0; }'
    ),
    "covariant return": cxx(
        "struct A { virtual A *clone() { return this; } };"
        "struct B : A { B *clone() override { USE(900); return this; } };"
        "B *other(B *b) { return b->clone(); } A plain;"
        'extern "C" int root() { return !hide<A>(new (room) B)->clone(); }'
    ),
    "pointer to member": cxx(
        "struct A { KEEP int f(int x) { USE(900); return a[0]; } } object;"
        'int (A::*volatile m)(int) = &A::f; extern "C" int root() { return (object.*m)(1) + 1; }'
    ),
}


@pytest.mark.parametrize(
    ("name", "target"), [(name, target) for name, case in CASES.items() for target in case.targets]
)
def test_gaps_in_the_tables_are_closed(folder, name, target):
    case = CASES[name]
    options = {"language": case.language, "link_flags": case.link_flags}
    program = freestanding(folder, f"{name} {target}", case.source, target, case.flags, **options)
    result, depth = depth_of(program), measured_depth(program, target)
    assert result.gaps == []
    assert 50 < depth <= result.bytes
    assert is_close(result.bytes, depth)


@pytest.mark.parametrize("target", TARGETS)
def test_a_stripped_program_has_the_same_bound(folder, target):
    program = freestanding(folder, f"stripped {target}", CALLS + DECOY, target)
    symbols = run("llvm-nm-22", program).stdout.split()
    address = int(symbols[symbols.index("root") - 2], 16)
    expected = depth_of(program).bytes
    run("llvm-strip-22", "--strip-all-gnu", "-R", ".stack_sizes", "-R", ".llvm.callgraph", program)
    result = depth_of(program, hex(address))
    assert (result.bytes, result.bounded) == (expected, True)


UNBOUNDED = {
    "array of variable length": (
        "KEEP int f(int n) { volatile char a[n]; a[0] = 1; return a[0]; }",
        "alloca",
    ),
    "alloca in a loop": (
        "KEEP int f(int n) { while (n--) *(volatile char *)__builtin_alloca(64) = 1; return 0; }",
        "alloca",
    ),
    "recursion": ("KEEP int f(int n) { USE(40); return n ? f(n - 1) + a[0] : 0; }", "recursion"),
    "recursion through a pointer": (
        "int f(int); int (*volatile p)(int) = f;"
        "KEEP int f(int n) { USE(40); return n ? p(n - 1) + a[0] : 0; }",
        "recursion",
    ),
    "pointer that nothing sets": (
        "long (*volatile p)(long); KEEP int f(int n) { return p(n) + 1; }",
        "unknown_target",
    ),
}


@pytest.mark.parametrize("name", UNBOUNDED)
@pytest.mark.parametrize(
    ("target", "level"),
    [(X86, "-O0"), (X86, "-O2"), (A64, "-O2"), (M3, "-Oz"), ("Cortex-M0 GCC", "-O2")],
)
def test_what_has_no_bound_is_said_to_have_none(folder, name, target, level):
    source, cause = UNBOUNDED[name]
    source += "int root(void) { return f(one * 9) + 1; }"
    result = depth_of(freestanding(folder, f"{name} {target} {level}", source, target, level))
    assert causes(result) == {(cause, "f")}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("1: push %rax; dec %edi; jnz 1b; ud2", "alloca"),
        ("mov %rdi, %rsp; push %rax; call leaf; ud2", "unknown_frame"),
        ("sub $64, %rsp; ret", "unknown_frame"),
        ("nop; .byte 6; ret", "unknown_frame"),
    ],
)
def test_assembly_that_cannot_be_followed(tmp_path, body, cause):
    source = f'BIG(leaf, 8) int f(void); asm(".text; f: {body}"); int root(void) {{ return f(); }}'
    assert causes(depth_of(freestanding(tmp_path, "assembly", source))) == {(cause, "f")}


def test_type_ids_leave_out_other_types_and_addresses_that_are_not_taken(folder):
    source = POINTER + "BIG(never_taken, 9000) KEEP long other(long x) { USE(5000); return x; }"
    source += "long (*volatile r)(long) = other; long unused(void) { return r(1) + 1; }"
    program = freestanding(folder, "types", source)
    assert [frame.function for frame in depth_of(program).path] == ["root", "leaf"]
    assert depth_of(program, type_ids="ignore").path[-1].function == "other"


def test_a_second_pointer_has_no_type_unless_the_ids_are_trusted(folder):
    source = "BIG(leaf, 90) int (*volatile p)(int) = leaf, (*volatile q)(int) = leaf;"
    source += "KEEP long other(long x) { USE(5000); return x; } long (*volatile r)(long) = other;"
    source += "long unused(void) { return r(1) + 1; } int root(void) { return p(1) + q(2); }"
    program = freestanding(folder, "two pointers", source)
    assert depth_of(program).path[-1].function == "other"
    assert depth_of(program, type_ids="trust").path[-1].function == "leaf"
