"""Tasks: named in annotations, or found where a scheduler is asked to create them."""

import pytest

import postlink
from kit import guides
from kit.firmware import CLANG, GCC, depths, firmware
from kit.stack_programs import annotations
from kit.tools import cli, cli_error, cli_json

BOARD = """
BIG(deep, 600) BIG(shallow, 40) int (*volatile hook)(int) = shallow;
void blink(void *p) { for (;;) sink = hook(1); }
void store(void *p) { for (;;) sink = deep(1); }
void tick(void) { USE(2000); }
void PendSV(void) { __asm__("msr psp, r0"); }
void hang(void) { for (;;); }
%s
void Reset_Handler(void) { main(); for (;;); }
__attribute__((section(".isr_vector"), used)) void (*const vectors[])(void) = {
  (void (*)(void))0x20008000, Reset_Handler, [14] = PendSV, tick, [16 ... 84] = hang};
"""
#: Stand-ins with the schedulers' names and signatures.
FREERTOS = """void *volatile pxCurrentTCB; void vTaskSwitchContext(void) {}
#define CREATOR(f) __attribute__((weak)) int f(void (*code)(void *), const char *name, \\
  unsigned words, void *p, int priority) { pxCurrentTCB = code; return words; }
CREATOR(xTaskCreate) CREATOR(xTaskCreateStatic)
int main(void) { xTaskCreate(blink, "led", 64, 0, 1); xTaskCreate(blink, "led 2", 128, 0, 1);
  xTaskCreateStatic(store, "disk", %s, 0, 2); %s return 0; }"""
ZEPHYR = """int _kernel, z_main_thread; typedef void (*entry)(void *); entry volatile slot;
void z_thread_entry(entry e) { USE(24); e(0); shallow(a[0]); for (;;); }
__attribute__((weak)) int z_impl_k_thread_create(void *t, void *stack, unsigned size, entry e) {
  slot = (entry)z_thread_entry; slot = e; return size; }
const struct { void *thread, *stack; unsigned size; entry e; void *p[3]; int rest[4]; }
  _k_thread_data_disk = {&_kernel, &_kernel, 1024, store};
int main(void) { return z_impl_k_thread_create(&_kernel, &_kernel, 320, blink) + 1; }"""
FRAME, CONTEXT = 36, 48


def tasks_of(program, **options):
    result = depths(program, **options)[1]
    return {root.task: root for root in result.roots if root.task}, result


@pytest.fixture(scope="module")
def rtos(tmp_path_factory):
    return firmware(tmp_path_factory.mktemp("rtos"), source=BOARD % (FREERTOS % (100, "")))


def test_a_task_has_one_exception_frame_and_no_handlers(tmp_path):
    source = "void (*volatile table[])(void *) = {blink, store}; int main(void) { return 0; }"
    text = "tasks.led = {entry = 'blink', context = 32}\ntasks.store.budget = 650"
    program = firmware(tmp_path, source=BOARD % source)
    tasks, result = tasks_of(program, annotations=annotations(tmp_path, text))
    assert tasks["led"].exception_frame == FRAME + 32
    assert [frame.function for frame in tasks["led"].path] == ["blink", "shallow"]
    assert 600 + FRAME + CONTEXT <= tasks["store"].bytes < 750
    assert not result.within_budget
    assert not result.gaps
    assert sorted(result.with_interrupts.roots) == ["PendSV", "Reset_Handler", "hang", "tick"]


@pytest.mark.parametrize("compiler", [GCC, CLANG])
def test_freertos_tasks_need_no_annotation(tmp_path, compiler):
    tasks, result = tasks_of(firmware(tmp_path, compiler, source=BOARD % (FREERTOS % (100, ""))))
    assert {name: (task.name, task.allotted) for name, task in tasks.items()} == {
        "led": ("blink", 256),
        "led 2": ("blink", 512),
        "disk": ("store", 400),
    }
    assert all(task.bounded for task in tasks.values())
    assert tasks["led"].exception_frame == FRAME + CONTEXT + 8  # The top of its stack is aligned.
    assert (result.presets, result.gaps) == (["freertos"], [])


def test_needed_is_shown_beside_allotted_and_gates_on_request(rtos, tmp_path):
    needed = tasks_of(rtos)[0]["disk"].bytes
    rows = [line.split() for line in cli("stack", rtos).stdout.splitlines()]
    assert [str(needed), "400", str(400 - needed), "disk", "(may", "overflow)"] in rows
    assert "Task disk (store)" in cli("stack", rtos, "--budget=64K", status=1).stderr
    cli("stack", rtos, "--annotations", annotations(tmp_path, "[tasks.disk]"), status=1)
    # No budget makes a stack larger.
    notes = annotations(tmp_path, "functions.store.budget = 1000")
    assert "over the budget of 400" in cli("stack", rtos, "--annotations", notes, status=1).stderr
    notes = annotations(tmp_path, "functions.store.budget = 1000\ntasks.disk.allotted = 2000")
    roots = cli_json("stack", rtos, "--annotations", notes, "--budget=64K", "--json")["roots"]
    assert [(r["task"], r["budget"]) for r in roots if r["name"] == "store"] == [("disk", 1000)]


def test_what_is_no_constant_is_not_guessed(tmp_path):
    more = 'xTaskCreate(pxCurrentTCB, "other", 64, 0, 1);'
    program = firmware(tmp_path, source=BOARD % (FREERTOS % ("one ? 100 : 200", more)))
    with pytest.warns(postlink.PostlinkWarning, match="main creates a task whose entry is no"):
        tasks = tasks_of(program)[0]
    assert tasks["disk"].allotted is None
    assert "other" not in tasks


def gaps_at_the_gate(program, folder, text):
    result = tasks_of(program, annotations=annotations(folder, text), budget=1 << 16)[1]
    assert result.within_budget == (not result.gaps)
    return {(gap.cause, gap.function) for gap in result.gaps}


def test_a_stack_of_unknown_size_fails_the_gate(tmp_path):
    program = firmware(tmp_path, source=BOARD % (FREERTOS % ("one ? 300 : 400", "")))
    assert gaps_at_the_gate(program, tmp_path, "") == {("unknown_stack_size", "store")}
    assert not gaps_at_the_gate(program, tmp_path, "tasks.disk.allotted = 1200")


@pytest.mark.filterwarnings("ignore:.*whose entry is no constant")
def test_tasks_behind_a_helper_fail_the_gate_until_each_is_named(tmp_path):
    """That a pointer call may reach them, as blink's does, accounts for neither."""
    helper = """int xTaskCreate(void (*)(void *), const char *, unsigned, void *, int);
    __attribute__((weak)) void spawn(void (*f)(void *)) { xTaskCreate(f, "", 64, 0, 1); sink = 0; }
    void old(void *p) { sink = 1; } void new(void *p) { sink = 2; }"""
    source = helper + FREERTOS % (400, "spawn(old); spawn(new);")
    program = firmware(tmp_path, source=BOARD % source)
    text = "functions.shallow.dismiss = true\n"
    unnamed = {("unreached", "old"), ("unreached", "new"), ("unknown_task", "spawn")}
    assert gaps_at_the_gate(program, tmp_path, text) == unnamed
    text += "tasks.old.allotted = 256\n"
    assert gaps_at_the_gate(program, tmp_path, text) == {("unreached", "new")}
    assert not gaps_at_the_gate(program, tmp_path, f"{text}tasks.new.allotted = 256")


@pytest.mark.filterwarnings("ignore:.*whose entry is no constant")
@pytest.mark.parametrize(
    ("text", "is_answered"),
    [
        ("tasks.disk.allotted = 2000", False),
        ("functions.store.budget = 2000", False),
        ("functions.tick.budget = 4000", False),
        ("functions.deep.budget = 2000", False),
        ("[tasks.disk]\n[tasks.again]\nentry = 'store'\nallotted = 2000", True),
        ("functions.main.dismiss = true", True),
    ],
)
def test_what_is_said_of_known_tasks_leaves_a_hidden_one_open(tmp_path, text, is_answered):
    more = 'xTaskCreate(pxCurrentTCB, "other", 64, 0, 1);'
    program = firmware(tmp_path, source=BOARD % (FREERTOS % (400, more)))
    gaps = gaps_at_the_gate(program, tmp_path, f"functions.shallow.dismiss = true\n{text}")
    assert gaps == (set() if is_answered else {("unknown_task", "main")})


@pytest.mark.filterwarnings("ignore:.*whose entry is no constant")
def test_the_suggested_file_asks_for_all_that_the_gate_will(tmp_path):
    more = 'xTaskCreate(pxCurrentTCB, "other", 64, 0, 1);'
    program = firmware(tmp_path, source=BOARD % (FREERTOS % ("one ? 300 : 400", more)))
    text = postlink.suggest_annotations(postlink.open(program))
    assert "There is no gap" not in text
    assert {cause for cause, _ in gaps_at_the_gate(program, tmp_path, text)} == {
        "unknown_task",
        "unknown_stack_size",
    }
    filled = text.replace("# dismiss =", "dismiss =").replace("# budget = BYTES", "budget = 1200")
    assert not gaps_at_the_gate(program, tmp_path, filled)


def test_an_entry_that_is_also_a_callback_stays_a_target(tmp_path):
    source = FREERTOS % (100, "") + "void *volatile callback = store;"
    tasks = tasks_of(firmware(tmp_path, source=BOARD % source))[0]
    assert [frame.function for frame in tasks["led"].path] == ["blink", "store", "deep"]


def test_zephyr_threads(tmp_path):
    program = firmware(tmp_path, source=BOARD % ZEPHYR)
    tasks, result = tasks_of(program)
    assert {name: task.allotted for name, task in tasks.items()} == {"disk": 1024, "blink": 320}
    assert [frame.function for frame in tasks["disk"].path] == ["z_thread_entry", "store", "deep"]
    assert tasks["blink"].bounded
    assert tasks["blink"].bytes < 320
    assert not result.gaps
    assert depths(program, roots="z_thread_entry")[0]["z_thread_entry"].bytes == tasks["disk"].bytes


def test_presets_can_be_turned_off(rtos, tmp_path):
    tasks, result = tasks_of(rtos, annotations=annotations(tmp_path, "presets = []"))
    assert (tasks, result.presets) == ({}, [])


def test_tasks_are_roots_of_the_call_graph(rtos):
    with postlink.open(rtos) as binary:
        assert "deep" not in list(postlink.call_graph(binary).unreachable()["function"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tasks.dsk]", "tasks.dsk: no task is called dsk; did you mean disk?"),
        ("tasks.x.entry = 'stor'", "tasks.x.entry: no function matches stor; did you mean store?"),
        ("tasks.disk.contxt = 1", "tasks.disk: unknown key contxt; did you mean context?"),
        ("presets = ['newlb']", "presets: no preset is called newlb; did you mean newlib?"),
    ],
)
def test_mistakes_are_named(rtos, tmp_path, text, message):
    notes = annotations(tmp_path, text)
    assert f"stack.toml: {message}" in cli_error("stack", rtos, "--annotations", notes)


def test_the_manual_s_task(tmp_path):
    source = """void log_loop(void *p) { deep(1); } void (*volatile next)(void *) = log_loop;
    void task_start(void) { USE(80); next(0); sink = a[0]; } int main(void) { return 0; }"""
    ((_, text),) = guides.blocks(guides.read("docs/tasks.md"), "toml")
    program = firmware(tmp_path, source=BOARD % source)
    task = tasks_of(program, annotations=annotations(tmp_path, text))[0]["logger"]
    assert [frame.function for frame in task.path] == ["task_start", "log_loop", "deep"]
    assert (task.budget, task.exception_frame) == (2048, FRAME + 64)
