"""The ways by which a random program's functions get to a call through a pointer.

In a template `#` is the group's number, `FN` its type of pointer, `N` its size, `ALL` its
functions, `FIRST` one of them, and `ARGS` the arguments of a call. What stands in `<<` and `>>` is
repeated for each function, which is then `F`, with the index `I`. The call is made for each `k`
below `N`.
"""

import re
from typing import NamedTuple


class Route(NamedTuple):
    declarations: str
    #: Statements to run once, before any call.
    setup: str
    calls: str


_OPS = "struct ops# { int id; FN run; };"
_HIDDEN = "struct ops# *volatile at# = all#;"
C_ROUTES = [
    # Tables and variables.
    Route("FN volatile table#[N] = {ALL};", "", "table#[k](ARGS)"),
    Route("FN volatile table#[N];", "<<table#[I] = F;>>", "table#[k](ARGS)"),
    Route("static FN const table#[N] = {ALL};", "", "table#[k](ARGS)"),
    Route(
        "FN table#[N] = {ALL}, now#; KEEP void set#(FN f) { now# = f; }",
        "",
        "(set#(table#[k]), now#(ARGS))",
    ),
    Route(
        "FN table#[N]; KEEP void put#(FN *to, FN f) { *to = f; }",
        "<<put#(table# + I, F);>>",
        "table#[k](ARGS)",
    ),
    # Fields.
    Route(_OPS + "const struct ops# all#[] = {<<{I, F},>>};", "", "all#[k].run(ARGS)"),
    Route(_OPS + "struct ops# all#[] = {<<{I, F},>>};" + _HIDDEN, "", "at#[k].run(ARGS)"),
    Route(_OPS + "struct ops# all#[N];" + _HIDDEN, "<<at#[I].run = F;>>", "all#[k].run(ARGS)"),
    Route(
        _OPS + "struct device# { long state; const struct ops# *ops; } devices#[N];"
        "<<static const struct ops# ops#_I = {I, F};>>"
        "KEEP int use#(struct device# *d, int n) { return d->ops->run(ARGS); }",
        "<<devices#[I].ops = &ops#_I;>>",
        "use#(devices# + k, n)",
    ),
    Route(
        "struct hooks# { char tag; FN each[N]; } hooks# = {1, {ALL}}, *volatile at# = &hooks#;",
        "",
        "at#->each[k](ARGS)",
    ),
    Route(
        _OPS + "KEEP int use#(struct ops# *o, int n) { return o->run(ARGS) + 1; }"
        "KEEP struct ops# make#(int k) {"
        "  struct ops# o = {k, 0}; <<if (k == I) o.run = F;>> return o; }",
        "",
        "({ struct ops# local = make#(k); use#(&local, n); })",
    ),
    # From one place to another, where the second starts out with a function of its own.
    Route(
        _OPS + "struct ops# all#[] = {<<{I, F},>>}; struct slot# { FN call; } slot# = {FIRST};"
        "KEEP int use#(struct slot# *s, int n) { return s->call(ARGS) + 1; }",
        "",
        "(slot#.call = all#[k].run, use#(&slot#, n))",
    ),
    Route(
        _OPS + "struct ops# all#[] = {<<{I, F},>>};"
        "struct twin# { int key; FN call; } twin# = {0, FIRST};"
        "KEEP void copy#(void *to, const void *from, int n) {"
        "  while (n--) ((volatile char *)to)[n] = ((const char *)from)[n]; }",
        "",
        "(copy#(&twin#, all# + k, sizeof twin#), twin#.call(ARGS))",
    ),
    Route(
        "union cell# { FN run; void *data; long number; } cells#[N];",
        "<<((volatile union cell# *)cells#)[I].data = (void *)F;>>",
        "((volatile union cell# *)cells#)[k].run(ARGS)",
    ),
    Route("void *volatile table#[N] = {<<(void *)F,>>};", "", "((FN)table#[k])(ARGS)"),
    # Arguments and results.
    Route(
        "KEEP int apply#(FN f, int n) { return f(ARGS) + 1; }",
        "",
        "(<<k == I ? apply#(F, n) :>> 0)",
    ),
    Route("KEEP FN pick#(int k) { return <<k == I ? F :>> (FN)0; }", "", "pick#(k)(ARGS)"),
]

_BASE = "struct Base# { virtual int id() { return 0; } virtual int run(int n) { return n; } };"
_RUN = "int run(int n) override { return F(ARGS) + I; }"
_OBJECTS = "Base# *volatile all#[] = {<<&object#_I,>>};"
CLASS_ROUTES = [
    Route(
        _BASE + "<<struct Kind#_I : Base# {" + _RUN + "} object#_I;>>" + _OBJECTS,
        "",
        "all#[k]->run(n)",
    ),
    Route(  # Through a thunk that adjusts `this`.
        _BASE + "struct Other# { virtual int name() { return 1; } long data = 0; };"
        "<<struct Kind#_I : Other#, Base# {" + _RUN + "} object#_I;>>" + _OBJECTS,
        "",
        "all#[k]->run(n)",
    ),
    Route(  # Objects on the stack, whose class inherits the method.
        _BASE + "<<struct Middle#_I : Base# {" + _RUN + "};"
        "struct Kind#_I : Middle#_I { int id() override { return 7; } };>>"
        "KEEP int use#(Base# &b, int n) { Base# *volatile p = &b; return p->run(n) + p->id(); }",
        "",
        "(<<k == I ? ({ Kind#_I object; use#(object, n); }) :>> 0)",
    ),
    Route(  # Pointers to members.
        "struct Host# { <<int run_I(int n) { return F(ARGS) + I; }>> } host#;"
        "int (Host#::*members#[])(int) = {<<&Host#::run_I,>>};",
        "",
        "(host#.*members#[k])(n)",
    ),
    Route(  # A pointer to a virtual member.
        _BASE
        + "<<struct Kind#_I : Base# {"
        + _RUN
        + "} object#_I;>>"
        + _OBJECTS
        + "int (Base#::*member#)(int) = &Base#::run;",
        "",
        "(all#[k]->*member#)(n)",
    ),
]


def write_route(template, number, functions, parameters, arguments):
    def repeat(match):
        each = (_replace(match[1], {"F": name, "I": str(i)}) for i, name in enumerate(functions))
        return " ".join(each)

    words = {"FN": f"fn{number}", "N": str(len(functions)), "ALL": ", ".join(functions)}
    words |= {"FIRST": functions[0], "ARGS": arguments}
    declarations, setup, call = (
        _replace(re.sub("<<(.*?)>>", repeat, text), words).replace("#", str(number))
        for text in template
    )
    return Route(
        f"typedef int (*fn{number})({parameters}); {declarations}",
        setup,
        f"for (int k = 0; k < {len(functions)} * one; k++) sink += {call};",
    )


def _replace(text, words):
    return re.sub(r"(?<![A-Za-z])[A-Z]+(?![A-Za-z])", lambda m: words.get(m[0], m[0]), text)
