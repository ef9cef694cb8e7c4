"""`postlink cgdata` beside llvm-cgdata, and its command line."""

import pytest

from kit.cgdata_inputs import (
    PAIR,
    PATHS,
    compile_pair,
    indexed,
    ours,
    random_objects,
    refusal,
    save,
    theirs,
)
from kit.cgdata_records import Function, elf_object, map_record, tree_record
from kit.tools import cli


@pytest.mark.parametrize("trim", [[], ["--skip-trim"]])
def test_merge_convert_and_show_equal_llvms(tmp_path, trim):
    objects = random_objects(tmp_path, seed=1)
    text = save(tmp_path / "text", theirs("--merge", *trim, "-f", "text", *objects))
    assert b"OpndHash" in text.read_bytes()
    assert ours("--merge", *trim, "-f", "text", *objects) == text.read_bytes()

    tidy, their_own = tmp_path / "tidy", tmp_path / "own"
    theirs("--convert", "-f", "binary", text, "-o", tidy)
    theirs("--merge", *trim, *objects, "-o", their_own)
    assert ours("--merge", *trim, *objects) == tidy.read_bytes()
    assert ours("-c", "-fbinary", text) == tidy.read_bytes()
    assert ours("-c", "--format", "binary", their_own) == their_own.read_bytes()
    assert ours("-c", their_own) == text.read_bytes()
    for file in (text, their_own):
        assert ours("-s", "--cgdata-version", file) == theirs("-s", "--cgdata-version", file)


def test_names_are_quoted_as_llvm_does_and_read_back(tmp_path):
    names = [bytes([c]) + b"x" for c in range(1, 128)] + [b"x%cx" % c for c in range(1, 128)]
    names += [b"x ", b"x\t", b"", b"~", b"null", b"True", b"yes", b"12", b"1.5e-3", b"1e", b"."]
    names += [b".5", b"5.", b".inf", b"0x1F", b"0o17", b"0o8", b"+1", b"e5", b"1_0", b"y" * 300]
    names += [f"x{c}'\"".encode() for c in "é\x80\x85\xa0\xad\u200b\u2028\ue000\ufeff😀\U000e0001"]
    functions = [Function(n, name, b"m", 1, []) for n, name in enumerate(names)]
    data = save(tmp_path / "data", indexed(functions=map_record(functions)))
    text = ours("--convert", data)
    assert text.splitlines() == theirs("--convert", data).splitlines()
    assert ours("--convert", "-f", "binary", "-", input=text) == data.read_bytes()


def test_a_name_that_is_not_utf8_is_cut_short_with_a_warning(tmp_path):
    data = save(tmp_path / "data", indexed(b"", map_record([Function(1, b"a\xffb", b"m", 1, [])])))
    result = cli("cgdata", "--convert", data, text=False)
    assert result.stdout == theirs("--convert", data)
    assert b"not UTF-8" in result.stderr


@pytest.mark.parametrize(
    "text",
    [b"#\n", b":outlined_hash_tree\n---\n{}\n...\n", b":stable_function_map\n---\n[]\n...\n"],
)
def test_empty_tables_equal_llvms(tmp_path, text):
    source, binary = save(tmp_path / "text", text), tmp_path / "binary"
    theirs("-c", "-f", "binary", source, "-o", binary)
    assert ours("-c", "-f", "binary", source) == binary.read_bytes()
    assert ours("-c", binary) == theirs("-c", binary)
    assert ours("-s", binary) == theirs("-s", binary)


def test_clang_makes_the_same_objects_from_our_file(tmp_path):
    target = "aarch64-linux-gnu"
    objects = compile_pair(tmp_path, target)
    theirs("--merge", *objects, "-o", tmp_path / "theirs")
    ours("--merge", *objects, "-o", tmp_path / "ours")
    built = [
        [path.read_bytes() for path in compile_pair(tmp_path, target, f"-fcodegen-data-use={name}")]
        for name in ("ours", "theirs")
    ]
    assert built[0] == built[1]
    assert b"a.Tgm" in built[0][0]
    assert b".content." in built[0][0]


def test_response_files_standard_input_and_joined_values(tmp_path):
    first, second = random_objects(tmp_path, seed=2, count=2)
    listed = save(tmp_path / "list", f"\ufeff-m -ftext\r\n{first}\r\n".encode())
    ours(f"@{listed}", "-", f"-o{tmp_path / 'out'}", input=second.read_bytes())
    assert (tmp_path / "out").read_bytes() == theirs("-m", "-ftext", first, second)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("{0}", "exactly one"),
        ("-m -s {0}", "exactly one"),
        ("-m", "FILE"),
        ("-s {0} {0}", "only one input"),
        ("-m -f json {0}", "json"),
        ("-m {0} -o {0}", "already an input"),
        ("-c {0} --baseline {0}", "--baseline does not apply to --convert"),
        ("-m {0} --skip-trim --baseline {0}", "cannot be skipped"),
        ("-m {0} --output-version 1", "version 1 cannot hold a function map"),
        ("-s {0}", "to read objects, merge them"),
        ("-s /dev/null", "empty codegen data"),
    ],
)
def test_bad_usage(tmp_path, arguments, cause):
    path = save(tmp_path / "a.o", elf_object(tree_record(PATHS), map_record(PAIR)))
    assert cause in refusal(*arguments.format(path).split())


def test_an_error_names_the_member_and_leaves_the_output_alone(tmp_path):
    member = elf_object(functions=map_record(PAIR)[:-4])
    header = b"%-48s%-10d`\n" % (b"bad.o/", len(member))
    archive = save(tmp_path / "lib.a", b"!<arch>\n" + header + member)
    output = save(tmp_path / "out", b"as it was")
    assert "lib.a(bad.o): __llvm_merge+0x" in refusal("-m", archive, "-o", output)
    assert output.read_bytes() == b"as it was"
