import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import postlink
from kit.clang import ALL_TABLES, SAMPLE_FUNCTIONS, compile_object, link, symbols_by_nm
from kit.mutation import damaged
from kit.small_files import FRAMES, compressed, small_object
from kit.tools import cli, cli_error, run
from postlink.core.compression import zstd
from postlink.demo import PROGRAM
from postlink.objfile.debug_files import open_elf

TABLES = ("blocks", "block_edges", "block_calls", "call_graph", "calls", "stack_sizes")
TARGETS = [
    *("x86_64-linux", "x86_64-linux-gnux32", "i386-linux", "aarch64-linux", "aarch64_be-linux"),
    *("armv7a-none-eabi", "armebv7a-none-eabi", "thumbv7m-none-eabi", "powerpc-linux"),
    *("powerpc64le-linux", "powerpc64-linux", "s390x-linux", "mips-linux", "mips64el-linux"),
    *("mips64-linux", "riscv32-none-elf", "riscv64-linux", "loongarch64-linux"),
]


def contents(path):
    binary = postlink.open(path)
    return {name: list(binary.table(name)) for name in TABLES}


@pytest.mark.parametrize("target", TARGETS)
def test_an_object_of_any_target_agrees_with_its_symbols(tmp_path, target):
    path = compile_object(tmp_path / "a.o", f"--target={target}", "-fno-pic", *ALL_TABLES)
    binary = postlink.open(path)
    starts = {row.name: row.address for row in binary.table("functions")}
    assert set(starts) == SAMPLE_FUNCTIONS
    assert len(set(starts.values())) == 4
    if target != "powerpc64-linux":  # There, nm shows descriptors.
        assert starts == {n: v & ~1 for n, (v, _) in symbols_by_nm(path).items() if n in starts}
    for name in ("block_functions", "call_graph", "stack_sizes"):
        assert {row.function: row.address for row in binary.table(name)} == starts


@pytest.mark.parametrize("target", [t for t in TARGETS if t != "powerpc64-linux"])
def test_a_program_of_any_target_equals_llvm(tmp_path, target):
    unlinked = compile_object(tmp_path / "a.o", f"--target={target}", "-fno-pic", *ALL_TABLES)
    arguments = ("--bb-addr-map", "--stack-sizes", link(tmp_path / "app", unlinked))
    ours = cli("readobj", *arguments).stdout
    assert ours == run("llvm-readobj-22", *arguments).stdout
    assert "Name: branchy" in ours


@pytest.mark.parametrize("target", ["x86_64-linux", "i386-linux", "aarch64_be-linux"])
def test_crel_reads_like_plain_relocations(tmp_path, target):
    flags = (f"--target={target}", *ALL_TABLES)
    compact = compile_object(tmp_path / "c.o", *flags, "-Wa,--crel,--allow-experimental-crel")
    assert b".crel.llvm_bb_addr_map" in compact.read_bytes()
    assert contents(compact) == contents(compile_object(tmp_path / "a.o", *flags))


@pytest.mark.parametrize("codec", ["zlib", "zstd"])
@pytest.mark.parametrize("target", ["x86_64-linux", "powerpc-linux"])
def test_compressed_tables_read_like_plain_ones(tmp_path, codec, target):
    unlinked = compile_object(tmp_path / "a.o", f"--target={target}", "-fno-pic", *ALL_TABLES)
    names = (".llvm_bb_addr_map", ".llvm.callgraph", ".stack_sizes")
    options = [f"--compress-sections={name}={codec}" for name in names]
    for plain in (unlinked, link(tmp_path / "app", unlinked)):
        run("llvm-objcopy-22", *options, plain, tmp_path / "packed")
        assert run("llvm-readobj-22", "-S", tmp_path / "packed").stdout.count("SHF_COMPRESSED") == 3
        assert contents(tmp_path / "packed") == contents(plain)


@pytest.mark.parametrize(
    ("flag", "kind"),
    [("-no-pie", "executable"), ("-pie", "PIE executable"), ("-shared", "shared object")],
)
def test_kinds_of_linked_file(tmp_path, flag, kind):
    unlinked = compile_object(tmp_path / "a.o", "-fPIC", *ALL_TABLES)
    binary = postlink.open(link(tmp_path / "app", flag, unlinked))
    assert postlink.inspect(binary).kind == kind
    symbols = symbols_by_nm(tmp_path / "app")
    found = {row.function: row.address for row in binary.table("block_functions")}
    assert found == {name: symbols[name][0] for name in SAMPLE_FUNCTIONS}


def test_more_sections_than_the_header_can_count(tmp_path):
    count = 33_000
    source = tmp_path / "many.s"
    source.write_text(
        "".join(
            f'.section .text.f{n},"axG",@progbits,f{n},comdat\n.type f{n},@function\nf{n}: ret\n'
            + (f'.section .stack_sizes,"oG",@progbits,f{n},f{n},comdat\n' * (n % 1000 == 999))
            + (f".quad f{n}\n.uleb128 {n}\n" * (n % 1000 == 999))
            for n in range(count)
        )
    )
    run("clang-22", "-c", source, "-o", tmp_path / "many.o")
    binary = postlink.open(tmp_path / "many.o")
    assert len(binary.table("functions")) == count
    assert [(row.function, row.section, row.size) for row in binary.table("stack_sizes")] == [
        (f"f{n}", f".text.f{n}", n) for n in range(999, count, 1000)
    ]


@pytest.mark.parametrize("flags", ["rc", "rcT", "rc --format=bsd"])
def test_archives(tmp_path, flags):
    names = ["a.o", "a member with a long name.o"]
    for name in names:
        compile_object(tmp_path / name, *ALL_TABLES)
    run("llvm-ar-22", *flags.split(), "lib.a", *names, cwd=tmp_path)
    binary = postlink.open(tmp_path / "lib.a")
    single = list(postlink.open(tmp_path / "a.o").table("stack_sizes"))
    assert list(binary.table("stack_sizes")) == [(*row, name) for name in names for row in single]
    assert postlink.inspect(binary).tables["stack_sizes"].rows == 8
    with pytest.raises(postlink.UsageError, match="holds 2 object files"):
        binary.lookup([0])


@pytest.mark.parametrize(("codec", "compress"), [(1, zlib.compress), (2, zstd.compress)])
def test_several_frames(tmp_path, codec, compress):
    stream = b"".join(compress(FRAMES[start : start + 100]) for start in range(0, len(FRAMES), 100))
    path = compressed(tmp_path / "app", stream, codec=codec)
    assert postlink.open(path).table("stack_sizes")["size"].tolist() == list(range(100))


@pytest.mark.parametrize(
    ("stream", "size", "codec", "message"),
    [
        (
            zstd.compress(FRAMES),
            899,
            2,
            "+0x8: the compressed section declares 899 bytes but holds more",
        ),
        (
            zstd.compress(FRAMES),
            2**24,
            2,
            "+0x8: the compressed section declares 16777216 bytes but",
        ),
        (zstd.compress(FRAMES), 2**60, 2, "+0x8: the declared size of"),
        (zstd.compress(FRAMES)[:-9], 900, 2, "+0x18: bad zstd data: the stream is truncated"),
        (zlib.compress(FRAMES)[:-9], 900, 1, "+0x18: bad zlib data: the stream is truncated"),
        (b"not a stream", 900, 1, "+0x18: bad zlib data"),
        (b"", 900, 7, "+0x0: unknown compression type 7"),
    ],
    ids=range(7),
)
def test_bad_compression(tmp_path, stream, size, codec, message):
    path = compressed(tmp_path / "app", stream, size, codec)
    assert f".stack_sizes{message}" in cli_error("dump", "stack_sizes", path)


def test_an_unknown_relocation_is_not_ignored(tmp_path):
    path = small_object(relocation=99).write(tmp_path / "a.o")
    assert ".llvm_bb_addr_map+0x3: relocation type 99" in cli_error("dump", "blocks", path)


@pytest.mark.filterwarnings("ignore::postlink.PostlinkWarning")
@settings(max_examples=1000)
@given(damaged(small_object().build()) | st.binary(max_size=80).map(b"\x7fELF\1\2".__add__))
def test_damage_gives_a_result_or_our_error(tmp_path, data):
    (tmp_path / "a.o").write_bytes(data)
    try:
        binary = postlink.open(tmp_path / "a.o")
        for name, summary in postlink.inspect(binary).tables.items():
            assert len(list(binary.table(name))) == summary.rows
    except postlink.PostlinkError as error:
        assert error.file == str(tmp_path / "a.o")


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::postlink.PostlinkWarning")
@pytest.mark.parametrize("name", [".text", ".rodata", ".data", ".eh_frame", ".plt", ".got"])
def test_a_section_at_the_end_of_the_address_space(tmp_path, name):
    def moved(excess):
        file = open_elf(PROGRAM)
        section, data = file.section_named(name), bytearray(file.data)
        place = int(file.header["sections_at"]) + 64 * section.number + 16
        data[place : place + 8] = (2**64 - section.size + excess).to_bytes(8, "little")
        (tmp_path / str(excess)).write_bytes(data)
        return postlink.open(tmp_path / str(excess))

    with pytest.raises(postlink.CorruptError, match=f"{name}: .* do not fit the address space"):
        moved(1)
    assert len(postlink.call_graph(moved(0)).functions("*"))
    postlink.write_report(moved(0), tmp_path / "report")
