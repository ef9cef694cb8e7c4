"""Seeded random C and C++ programs that take every call that they have.

Each function calls only later ones, and a call through a pointer goes through all the functions
of its group in turn. So the deepest path of the call graph is really taken.
"""

import random
from typing import NamedTuple

from kit.pointer_routes import C_ROUTES, CLASS_ROUTES, Route, write_route

_PRELUDE = """
#include <stdarg.h>
#define KEEP __attribute__((noinline))
volatile int sink, one = 1;
volatile long long wide = 123456789012345;
volatile double real = 1.5;
struct big { int words[40]; } shared;
"""
# Parameters, and arguments for them. The longer lists spill onto the stack.
_SIGNATURES = [
    ("int n", "n"),
    ("int n, long b", "n, 2"),
    ("int n, char *p, double d", "n, 0, real"),
    ("int n, " + ", ".join(f"long a{i}" for i in range(11)), "n" + ", sink" * 11),
    ("int n, struct big b", "n, shared"),
    ("int n, ...", "n, 1, 2L, real"),
]
_WORK = [
    "sink += wide / (one + 6);",
    "sink += wide % (unsigned)(one + 2) + sink / one;",
    "real = real / 1.25 + one;",
    "{ struct big copy = shared; copy.words[one] = n; shared = copy; }",
    "{ struct big zeros = {{0}}; zeros.words[one] = n; sink += zeros.words[one + 1]; }",
    "sink += n * 3 + (sink ^ 5); sink += n * 7 + (sink ^ 9); sink -= n * 11;",
]


class Program(NamedTuple):
    source: str
    language: str
    #: How many sets of functions it calls through pointers.
    groups: int
    #: Whether the type of a call tells which set it is for.
    has_distinct_types: bool


class _Group(NamedTuple):
    members: range
    signature: int
    route: Route


def random_program(seed):
    return _Writer(random.Random(seed)).program()


class _Writer:
    def __init__(self, generator):
        self.random = generator
        self.count = generator.randint(5, 11)
        self.language = generator.choice(["c", "c", "c++"])
        self.signature = [generator.randrange(len(_SIGNATURES)) for _ in range(self.count)]
        # The members of a group are neighbours, so that only earlier functions call them.
        self.groups, end = [], self.count
        for _ in range(generator.choice([0, 1, 1, 1, 2, 2, 3])):
            if (start := end - generator.randint(1, 3)) > 0:
                self.add_group(range(start, end))
                end = start
        self.signature[0] = 0

    def add_group(self, members):
        signature = self.random.randrange(len(_SIGNATURES))
        if self.groups and self.random.random() < 0.4:  # Only its origin tells it from the last.
            signature = self.groups[-1].signature
        self.signature[members.start : members.stop] = [signature] * len(members)
        is_class = self.language == "c++" and self.random.random() < 0.7
        template = self.random.choice(CLASS_ROUTES if is_class else C_ROUTES)
        names = [f"f{i}" for i in members]
        route = write_route(template, len(self.groups), names, *_SIGNATURES[signature])
        self.groups.append(_Group(members, -1 if is_class else signature, route))

    def program(self):
        heads = [
            f"{self.random.choice(['', 'static '])}{self.random.choice(['KEEP '] * 3 + [''])}"
            f"int f{i}({_SIGNATURES[signature][0]})"
            for i, signature in enumerate(self.signature)
        ]
        routes = [group.route for group in self.groups]
        lines = [_PRELUDE, *(f"{head};" for head in heads), *(r.declarations for r in routes)]
        lines += [f"{head} {{\n  {self.body(i)}\n}}" for i, head in enumerate(heads)]
        first = " ".join([*(r.setup for r in routes), *(r.calls for r in routes)])
        linkage = 'extern "C" ' * (self.language == "c++")
        lines.append(f"{linkage}int root(void) {{ int n = one; {first} return f0(n); }}")
        types = {group.signature for group in self.groups} - {-1}
        source = "\n".join(lines) + "\n"
        return Program(source, self.language, len(routes), len(types) == len(routes))

    def body(self, index):
        chance, statements = self.random.random, []
        if chance() < 0.3:  # An early exit, which invites shrink-wrapping.
            statements.append("if (n > 1000) return n;")
        if has_array := chance() < 0.75:
            size = self.random.choice([4, 24, 100, 120, 300, 700, 1500, 5000])
            alignment = self.random.choice([1] * 6 + [32, 64])
            statements.append(f"volatile char a[{size}] __attribute__((aligned({alignment})));")
            statements.append(f"a[one - 1] = a[{size - 1}] = n;")
        if "..." in _SIGNATURES[self.signature[index]][0]:
            statements.append("va_list v; va_start(v, n); sink += va_arg(v, int); va_end(v);")
        steps = self.random.sample(_WORK, self.random.randint(0, 2))
        later = range(index + 1, self.count)
        steps += [f"sink += {self.call(i)};" for i in self.random.sample(later, min(2, len(later)))]
        groups = [group for group in self.groups if group.members.start > index]
        if groups and chance() < 0.5:
            steps.append(self.random.choice(groups).route.calls)
        self.random.shuffle(steps)
        statements.append(self.switch(steps) if chance() < 0.35 else " ".join(steps))
        if later and chance() < 0.4:
            statements.append(f"return {self.call(self.random.choice(later))};")
        else:
            statements.append("return a[0] + n;" if has_array else "return n + sink;")
        return "\n  ".join(statements)

    def call(self, index):
        return f"f{index}({_SIGNATURES[self.signature[index]][1]})"

    def switch(self, steps):
        steps = steps + [f"sink = sink * {3 + 2 * i} + {i};" for i in range(6)]
        self.random.shuffle(steps)
        cases = " ".join(f"case {i}: {step} break;" for i, step in enumerate(steps))
        return f"for (int c = 0; c < {len(steps)} * one; c++) switch (c) {{ {cases} }}"
