"""Seeded random C programs that take every call that they have.

Each function calls only later ones, and a call through a pointer goes through all the functions
of its type in turn. So the deepest path of the call graph is really taken.
"""

import random
from typing import NamedTuple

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
    #: How many types of pointer it calls through.
    pointer_types: int


def random_program(seed):
    return _Writer(random.Random(seed)).program()


class _Writer:
    def __init__(self, generator):
        self.random = generator
        self.count = generator.randint(5, 11)
        # The targets of one type are neighbours, so that only earlier functions call them.
        types = generator.sample(range(len(_SIGNATURES)), generator.choice([0, 1, 1, 1, 2, 3]))
        self.signature = [generator.randrange(len(_SIGNATURES)) for _ in range(self.count)]
        self.tables, end = {}, self.count
        for signature in types:
            if (start := end - generator.randint(1, 3)) > 0:
                self.tables[signature] = range(start, end)
                self.signature[start:end] = [signature] * (end - start)
                end = start
        self.signature[0] = 0

    def program(self):
        lines = [_PRELUDE]
        heads = [
            f"{self.random.choice(['', 'static '])}{self.random.choice(['KEEP '] * 3 + [''])}"
            f"int f{i}({_SIGNATURES[signature][0]})"
            for i, signature in enumerate(self.signature)
        ]
        lines += [f"{head};" for head in heads]
        for signature, members in self.tables.items():
            pointer = (
                f"int (*volatile table{signature}[{len(members)}])({_SIGNATURES[signature][0]})"
            )
            is_static = signature % 2
            lines.append(
                pointer + is_static * f" = {{{', '.join(f'f{i}' for i in members)}}}" + ";"
            )
        lines += [f"{head} {{\n  {self.body(i)}\n}}" for i, head in enumerate(heads)]
        filled = [
            f"table{signature}[{slot}] = f{i};"
            for signature, members in self.tables.items()
            for slot, i in enumerate(members)
            if signature % 2 == 0
        ]
        first = [self.through_table(signature) for signature in self.tables]
        lines.append(f"int root(void) {{ int n = one; {' '.join(filled + first)} return f0(n); }}")
        return Program("\n".join(lines) + "\n", len(self.tables))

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
        tables = [s for s, members in self.tables.items() if members.start > index]
        if tables and chance() < 0.4:
            steps.append(self.through_table(self.random.choice(tables)))
        self.random.shuffle(steps)
        statements.append(self.switch(steps) if chance() < 0.35 else " ".join(steps))
        if later and chance() < 0.4:
            statements.append(f"return {self.call(self.random.choice(later))};")
        else:
            statements.append("return a[0] + n;" if has_array else "return n + sink;")
        return "\n  ".join(statements)

    def call(self, index):
        return f"f{index}({_SIGNATURES[self.signature[index]][1]})"

    def through_table(self, signature):
        count, arguments = len(self.tables[signature]), _SIGNATURES[signature][1]
        return f"for (int k = 0; k < {count} * one; k++) sink += table{signature}[k]({arguments});"

    def switch(self, steps):
        steps = steps + [f"sink = sink * {3 + 2 * i} + {i};" for i in range(6)]
        self.random.shuffle(steps)
        cases = " ".join(f"case {i}: {step} break;" for i, step in enumerate(steps))
        return f"for (int c = 0; c < {len(steps)} * one; c++) switch (c) {{ {cases} }}"
