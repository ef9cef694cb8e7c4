"""Programs and recordings for the tests of sample profiles, and the tools that judge those."""

import random

import numpy as np

from kit.perf import PID, Recording
from kit.tools import cli, run
from postlink.arch import architecture_of
from postlink.arch.flow import Flow
from postlink.objfile.debug_files import open_elf

CLANG = ("clang++-22", "-fuse-ld=lld", "-gline-tables-only", "-fdebug-info-for-profiling")
BASE = 0x555555554000
LIBC = 0x7F0000001000

SOURCES = {
    "main.cc": """
struct Shape { virtual int area(int) const = 0; };
struct Square : Shape { int area(int n) const override; };
struct Circle : Shape { int area(int n) const override; };
int Square::area(int n) const { return n * n; }
int Circle::area(int n) const { return n > 9 ? 3 * n * n : 1; }
extern volatile int sink;
int other(int *, int);
__attribute__((cold, noinline)) void rare(int n) { sink = n; }
__attribute__((noinline)) static int helper(int n) { return sink ? n + sink : other(&n, 1); }
static inline int measure(const Shape &shape, int n) {
  return shape.area(n) + helper(n);
}
__attribute__((noinline)) int visit(const Shape &shape, int n) {
  if (n == 77) { rare(n); rare(sink); }
  return measure(shape, n) + (sink ? measure(shape, 2) : 0);
}
int initialized = other(nullptr, sink);
int main(int count, char **) {
  Square square; Circle circle;
  int total = 0;
  for (int i = 0; i < count; i++) total += i & 3 ? visit(square, i) : visit(circle, i);
  return total;
}
""",
    "other.cc": """
volatile int sink;
__attribute__((noinline)) static int helper(int n) { while (sink < n) sink = sink * 3; return n; }
int other(int *values, int n) {
  int sum = 0;
  for (int i = 0; i < n; i++) sum += values[i] * 7;
  return helper(sum);
}
int never(int n) { return n / sink; }
""",
}


def build(folder, *command, name="app"):
    """A program of two units, which needs no C library and so links for any target."""
    for source, text in SOURCES.items():
        (folder / source).write_text(text)
    common = ("-O2", "-fno-exceptions", "-fno-rtti", "-nostdlib", "-Wl,-e,main,--build-id")
    undefined = ("-Wl,--defsym=__cxa_pure_virtual=0",)
    compiler, *flags = command or CLANG
    run(compiler, *common, *undefined, *flags, *SOURCES, "-o", name, cwd=folder)
    return folder / name


def base_of(program):
    return 0 if open_elf(program).kind == "executable" else BASE


def instructions_of(program):
    file = open_elf(program)
    return architecture_of(file).decode(file.functions.address, file.functions.size)


def walks(program, count, seed=1, among=None, from_libc=True):
    """Branch stacks of random walks through a program's code, in link addresses; None is libc."""
    code, functions = instructions_of(program), open_elf(program).functions
    address, flow, target = (c.tolist() for c in (code.address, code.flow, code.target))
    row_of = {start: row for row, start in enumerate(address)}
    entries = [
        start
        for entry, start in enumerate(functions.address.tolist())
        if start in row_of and (among is None or functions.name(entry) in among)
    ]
    chance = random.Random(seed)
    for _ in range(count):
        place = chance.choice(entries)
        stack, returns = [(None, place)], []
        while len(stack) < 24 and place in row_of:
            row = row_of[place]
            kind, following = flow[row], place + int(code.size[row])
            if kind == Flow.PLAIN or (kind == Flow.CONDITIONAL_JUMP and chance.random() < 0.6):
                place = following
                continue
            if kind in (Flow.CALL, Flow.INDIRECT_CALL):
                returns.append(following)
            if kind == Flow.RETURN:
                destination = returns.pop() if returns else None
            elif kind in (Flow.INDIRECT_CALL, Flow.INDIRECT_JUMP):
                destination = chance.choice(entries)
            elif target[row]:
                destination = target[row]
            else:
                break
            stack.append((place, destination))
            place = destination
        if stack := stack if from_libc else stack[1:]:
            yield stack[::-1]


def add_walks(recording, program, count=200, base=None, pid=PID, **options):
    base = base_of(program) if base is None else base
    for stack in walks(program, count, **options):
        moved = [tuple(LIBC if end is None else base + end for end in pair) for pair in stack]
        recording.sample(branches=moved, pid=pid)
    return recording


def recorded(program, count=200, **options):
    return add_walks(Recording().load(program, base_of(program)), program, count, **options)


def virtual_calls_in(program, function):
    code, file = instructions_of(program), open_elf(program)
    inside = file.functions.containing(code.address)
    wanted = file.functions.starting_at(np.array([file.symbols.address_of(function)], np.uint64))
    return code.address[code.having(Flow.INDIRECT_CALL) & (inside == wanted)].tolist()


def our_profile(program, *flags):
    return cli("profgen", "--binary", program, "--format=text", "-o", "-", *flags).stdout


def llvm_profile(program, *flags):
    return run("llvm-profgen-22", "--binary", program, "--format=text", "-o", "-", *flags).stdout


def normal_form(profile):
    return run("llvm-profdata-22", "merge", "--sample", "--text", profile, "-o", "-").stdout
