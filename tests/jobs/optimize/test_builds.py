"""The whole loop, through each build tool and compiler."""

import os
import re
import shutil
from pathlib import Path

import pytest

import postlink
from kit import guides
from kit.tools import EVEN_RACE, NEEDS_RECORDER, cli, cli_json, need, run
from postlink.jobs.optimize import export
from postlink.jobs.optimize.project import Flags
from postlink.jobs.optimize.tree import SourceTree

pytestmark = NEEDS_RECORDER
MAKE = "make -B CC=clang-22"
UNTIMED = ("--measure", EVEN_RACE, "--rounds", "6", "--json")


def optimize(build, program, *more, **options):
    train = f"{program} 60000"
    result = cli_json("optimize", "--build", build, "--train", train, *more, *UNTIMED, **options)
    assert result["passed"]
    return result


def code_of(path):
    return run("llvm-objcopy-22", "-O", "binary", "-j", ".text", path, "-", text=False).stdout


def assert_was_applied(result):
    assert result["matches"] == pytest.approx({"profile": 1, "layout": 1}, abs=0.05)


def edit(source):
    """Give a hot function more blocks."""
    text, count = re.subn(r"(kind_of\(.*\{)", r"\1 if (is_edited) return 0;", source.read_text())
    assert count == 1
    source.write_text(f"static volatile char is_edited;\n{text}")


def test_make_with_a_shared_library_behind_a_cache(project, tmp_path):
    env = {**os.environ, "CCACHE_DIR": str(tmp_path / "cache")}
    build = f"make -B CC='{need('ccache')} {need('clang-22')}'"
    run("sh", "-c", build, env=env)
    sources = {path: path.read_bytes() for path in [*project.glob("*.[ch]"), project / "Makefile"]}

    result = optimize(build, "./words", "--test", "make check", env=env)

    assert (result["recipe"], result["tests_passed"]) == ("probes", True)
    assert_was_applied(result)
    assert set(result["sizes"]) == {"words", "libscan.so"}
    clusters = Path("postlink-out/probes/clusters.txt").read_text()
    assert "kind_of" in clusters and "next_character" in clusters
    assert all(path.read_bytes() == content for path, content in sources.items())
    # The flags alone give the same code, in another checkout.
    other = shutil.copytree(project, tmp_path / "other")
    later = ("make", "-B", "CC=clang-22", "-f", "Makefile", "-f", "postlink-out/flags.mk")
    assert run(*later, cwd=other).stderr == ""
    for name in result["sizes"]:
        assert code_of(other / name) == code_of(name)
    assert code_of("libscan.so") != code_of(result["builds"]["plain"][str(project / "libscan.so")])
    # The next commit keeps the profile, and sheds the layout.
    edit(other / "scan.c")
    made = run(*later, "check", cwd=other)
    assert made.stderr.count("the layout is left out") == 1
    assert "-fprofile-sample-use" in made.stdout and "clusters.txt" not in made.stdout
    assert "clusters.txt" in run(*later, "-n", "POSTLINK_LAYOUT=1", cwd=other).stdout


def test_cmake_with_lto_and_contexts(project):
    options = [f"-DCMAKE_C_COMPILER={need('clang-22')}", "-DCMAKE_C_FLAGS='-O2 -flto=thin'"]
    options.append("-DCMAKE_EXE_LINKER_FLAGS=-fuse-ld=lld")
    configure = f"{need('cmake')} {' '.join(options)} -DCMAKE_AR={need('llvm-ar-22')}"
    build = f"{configure} -B build && cmake --build build --clean-first"

    result = optimize(build, "build/words", "--recipe", "contexts")

    assert_was_applied(result)
    assert list(result["sizes"]) == ["build/words"]  # And none of CMake's probes.
    profile = postlink.read_sample_profile("postlink-out/contexts/profile.prof")
    assert profile.context_sensitive or profile.preinlined
    include = '-DCMAKE_PROJECT_INCLUDE="$PWD/postlink-out/flags.cmake"'
    # In the same folder, since ThinLTO puts a hash of that in the names of shared static functions.
    Path("build").rename("first")
    run("sh", "-c", f"{configure} {include} -B build && cmake --build build")
    assert code_of("build/words") == code_of("first/words")
    edit(project / "scan.c")
    made = run("cmake", "--build", "build", "--verbose")
    assert "the source has changed" in made.stderr
    assert "-fprofile-sample-use" in made.stdout and "clusters.txt" not in made.stdout


def test_from_cmake_s_build_folder_to_another_checkout(project, tmp_path, monkeypatch):
    Path("scan.c").rename("scan.body")
    Path("scan.c").write_text('#include "scan.body"\n')
    configure = ("cmake", f"-DCMAKE_C_COMPILER={need('clang-22')}", "-DCMAKE_BUILD_TYPE=Release")
    run(*configure, "-B", tmp_path / "build")
    monkeypatch.chdir(tmp_path / "build")
    optimize("make -B", "./words")

    other = shutil.copytree(project, tmp_path / "deeper/other")
    include = f"-DCMAKE_PROJECT_INCLUDE={Path.cwd()}/postlink-out/flags.cmake"
    later = (*configure, include, "-B", "b")
    assert run(*later, cwd=other).stderr == ""
    run("make", "-C", other / "b")
    assert code_of(other / "b/words") == code_of("words")
    assert "build type has changed" in run(*later, "-DCMAKE_BUILD_TYPE=Debug", cwd=other).stderr
    edit(other / "scan.body")
    assert "source has changed" in run(*later, cwd=other).stderr


def test_gcc_finds_its_counts_from_another_build_folder(project):
    configure = ("cmake", f"-DCMAKE_C_COMPILER={need('gcc')}", "-DCMAKE_BUILD_TYPE=Release")
    run(*configure, "-B", "build")
    optimize("make -B -C build", "build/words")
    run(*configure, f"-DCMAKE_PROJECT_INCLUDE={project}/postlink-out/flags.cmake", "-B", "later")
    assert run("make", "-C", "later").stderr == ""
    # Where they are not found, that is said.
    shutil.rmtree("postlink-out/instrumented/counts")
    Path("postlink-out/instrumented/counts").mkdir()
    assert "missing-profile" in run("make", "-B", "-C", "later").stderr


def test_cargo(project):
    need("cargo"), need("llvm-bolt-22")
    program = "target/release/words"
    more = ("--clean", "cargo clean", "--recipe", "lines")
    result = optimize("cargo build --release --offline", program, *more)

    assert result["matches"]["profile"] > 0.8
    assert b".note.bolt_info" in Path(program).read_bytes()
    printed, code = run(f"./{program}", 50).stdout, code_of(program)
    assert run(*result["builds"]["plain"].values(), 50).stdout == printed
    env = {**os.environ, "RUSTC_BOOTSTRAP": "1"}
    run("cargo", "build", "--release", "--offline", "--config", "postlink-out/cargo.toml", env=env)
    run("sh", "postlink-out/bolt.sh", program)
    assert run(f"./{program}", 50).stdout == printed
    assert len(code_of(program)) == pytest.approx(len(code), rel=0.05)


def test_meson_and_gcc_with_each_recipe(project):
    need("llvm-bolt-22"), need("ninja")
    run("meson", "setup", "--buildtype=release", "build", env={**os.environ, "CC": need("gcc")})
    more = ("--clean", "ninja -C build clean", "--recipe", "all")
    result = optimize("ninja -C build", "build/words", *more)

    assert set(result["candidates"]) == {"instrumented", "lines"}
    assert result["recipe"] == min(result["candidates"], key=result["candidates"].get)
    assert b".note.bolt_info" in Path("build/libscan.so").read_bytes()
    assert run("build/words", 1000).stdout == Path("expected.txt").read_text()


def test_gcc_finds_its_counts(project):
    build = "make -B CC=gcc"
    assert optimize(build, "./words")["recipe"] == "instrumented"
    flags = Path("postlink-out/flags.mk")
    flags.write_text(
        flags.read_text().replace("-Wno-error=missing-profile", "-Werror=missing-profile")
    )
    run("make", "-B", "CC=gcc", "-f", "Makefile", "-f", flags)
    run("sh", "postlink-out/bolt.sh")
    run("make", "check")
    edit(project / "scan.c")
    made = run("make", "CC=gcc", "-f", "Makefile", "-f", flags, "check")
    assert "coverage-mismatch" in made.stderr


def test_a_program_that_is_renamed_copied_and_stripped(project):
    link = "clang-22 -O2 main.c scan.c -o new && mv new app"
    result = optimize(f"{link} && llvm-strip-22 app -o shipped", "./shipped")
    assert_was_applied(result)
    assert code_of("shipped") == code_of(*result["builds"]["probes laid-out"].values())


def test_a_library_of_objects_with_another_suffix(project):
    library = "gcc -O2 -fPIC -c scan.c -o scan.sho && gcc -shared scan.sho -o libscan.so"
    program = "gcc -O2 main.c -L. -lscan -Wl,-rpath,'$ORIGIN' -o words"
    assert set(optimize(f"{library} && {program}", "./words")["sizes"]) == {"words", "libscan.so"}


def test_bolt_is_left_out_where_gnu_strip_would_break_it(project):
    need("llvm-bolt-22")
    result = optimize("gcc -O2 main.c scan.c -o app && strip app -o shipped", "./shipped")
    assert "GNU strip breaks" in result["reason"]
    assert run("./shipped", 1000).stdout == Path("expected.txt").read_text()


def test_the_flags_reach_sub_makes(project):
    """As in every Makefile that automake writes."""
    flags = Flags("clang", ["-DFOLDER=" + str(project)], ["-Wl,--build-id=0xc0ffee"])
    Path("out").mkdir()
    export.write_flags(flags, project / "out", export.Provenance("clang 22", SourceTree()))
    Path("top.mk").write_text("all:\n\t$(MAKE) -f Makefile\n")
    plain = shutil.copytree(project, project.with_name("other"))
    made = run("make", "CC=clang-22", "-f", "top.mk", "-f", "out/flags.mk", cwd=plain).stdout
    assert made.count(f'-O2 -Wall -Werror -fPIC "-DFOLDER={plain}"  ') == 2
    assert b"\xc0\xff\xee" in (plain / "libscan.so").read_bytes()


def test_configure_probes_see_the_plain_compiler(project):
    Path("configure.ac").write_text(
        "AC_INIT([words], [1])\nAC_PROG_CC\n"
        "AC_RUN_IFELSE([AC_LANG_PROGRAM([], [])], [], [AC_MSG_ERROR([cannot run])])\nAC_OUTPUT\n"
    )
    run("autoconf")
    build = f"./configure CC=clang-22 && {MAKE}"
    result = optimize(build, "./words", "--recipe", "instrumented")
    assert set(result["sizes"]) == {"words", "libscan.so"}
    assert result["matches"]["layout"] > 0.95
    error = cli("optimize", "--build", "./configure", "--train", "true", status=2).stderr
    assert "compiled nothing" in error


def test_recordings_take_the_place_of_training(project):
    run("make", "CC=clang-22 -g -funique-internal-linkage-names")
    shutil.copy("words", "deployed")
    cli("record", "-o", "production.data", "--", "./deployed", 100000)
    given = ("--recording", "production.data", "--binary", "deployed")
    result = cli_json("optimize", "--build", MAKE, *given, *UNTIMED)
    assert result["recipe"] == "lines"
    assert "probes needs recordings of a build with pseudo probes" in result["reason"]
    assert result["matches"]["profile"] > 0.95
    assert "next_character" in Path("postlink-out/lines/order.txt").read_text()


@pytest.mark.parametrize("is_trained", [False, True])
def test_size(project, is_trained):
    """Each file has one function, and they differ only in what they call."""
    body = "".join(f"if (x % {n} == 1) x += CALL(x) * {n}; " for n in range(3, 30))
    names = [f"f{number}" for number in range(6)]
    for name in names:
        text = f"int g{name}(int); int {name}(unsigned x) {{ {body} return x; }}"
        Path(f"{name}.c").write_text(text.replace("CALL", f"g{name}"))
    Path("all.c").write_text(
        "".join(f"int {n}(unsigned); int g{n}(int x) {{ return x + {n[1]}; }}\n" for n in names)
        + "int main(int n, char **v) { for (int i = 0; n > 1 && i < 5000000; i++) f0(i);"
        + f"return {' + '.join(f'{name}(n)' for name in names)} == 0; }}"
    )
    build = "for f in all.c f?.c; do clang-22 -Oz -c $f; done; clang-22 all.o f?.o -o app"
    more = ["--train", "./app long"] * is_trained
    result = cli_json("optimize", "--goal=size", "--build", build, "--test=./app", *more, *UNTIMED)

    tried = result["candidates"]
    assert result["sizes"]["app"] == {"plain": tried["plain"], "optimized": min(tried.values())}
    assert (b"f0.Tgm" in Path("app").read_bytes() or b"f1.Tgm" in Path("app").read_bytes()) != (
        is_trained
    )
    if not is_trained:
        assert set(tried) == {"plain", "unmerged", "round-one", "postlink-trim", "llvm-trim"}
        assert tried[result["recipe"]] < tried["unmerged"]


def test_size_goes_on_with_objects_that_the_program_lacks(project):
    """One is for another machine, and the linker drops the function of the other."""
    body = "{ " + "g(x, 1, 2, 3); " * 9 + "return x; }"
    Path("twice.c").write_text(f"void g(int, int, int, int); int f(int x) {body}")
    Path("app.c").write_text("void g(int a, int b, int c, int d) {} int main(void) {}")
    other = "clang-22 -Oz --target=aarch64-linux-gnu -c twice.c -o other.o"
    build = f"{other}; clang-22 -Oz -c twice.c app.c; clang-22 twice.o app.o -o app"
    result = cli("optimize", "--goal=size", "--build", build, *UNTIMED)
    assert "mixed targets" in result.stderr
    assert "the trim by real sizes was not tried" in result.stderr


def test_guide(tmp_path):
    need("clang++-22"), need("make")
    (tmp_path / "src").symlink_to(guides.PROJECT / "src")
    guides.follow(guides.read("docs/optimize.md"), tmp_path)
    assert (tmp_path / "parcels/postlink-out/flags.mk").exists()
