"""The readers of profiles, and profiles and layouts as tables."""

import codecs
import contextlib
import io
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import postlink
from kit.mutation import damaged
from kit.profile_files import LAYOUTS, TEXTS, converted, extbinary_files, for_gcc
from kit.tools import cli, cli_error, cli_json, run
from postlink.profiles.files import parse_sample_profile
from postlink.profiles.formats import extbinary, gcc, llvm_text
from postlink.profiles.model import FunctionProfile, SampleProfile, guid_of
from postlink.profiles.shaping import total_from_lines


def parse(data):
    return parse_sample_profile(memoryview(data), "p")


def written(profile, module=llvm_text):
    module.write(profile, stream := io.BytesIO())
    return stream.getvalue()


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (tmp_path / "p").write_bytes(data)
        return tmp_path / "p"

    return save


@pytest.mark.parametrize("kind", TEXTS)
@pytest.mark.parametrize("flags", [["--text"], ["--extbinary", "--compress-all-sections"]])
def test_reads_what_llvm_writes(tmp_path, kind, flags):
    assert written(parse(converted(tmp_path, TEXTS[kind], *flags))) == TEXTS[kind]


@pytest.mark.parametrize("kind", TEXTS)
def test_llvm_reads_our_extbinary_as_its_own(tmp_path, saved, kind):
    def shown(data):
        flags = ("show", "--sample", "--detailed-summary", "--show-sec-info-only")
        sections = run("llvm-profdata-22", *flags, saved(data)).stdout.splitlines()[:7]
        text = run("llvm-profdata-22", "merge", "--sample", "--text", saved(data), "-o", "-").stdout
        summary = data[242 : 242 + int(sections[0].split("Size: ")[1].split(",")[0])]
        return [line.split("Size")[1] for line in sections], summary, text

    theirs = converted(tmp_path, TEXTS[kind], "--extbinary")
    assert shown(written(parse(TEXTS[kind]), extbinary)) == shown(theirs)


def test_hashed_names_flags_and_symbols_survive(tmp_path):
    (tmp_path / "symbols").write_text("main\ncold\n")
    flags = ["--use-md5", "--gen-partial-profile", "--profile-isfs"]
    listed = f"--prof-sym-list={tmp_path}/symbols"
    theirs = parse(converted(tmp_path, TEXTS["lines"], "--extbinary", *flags, listed))
    for profile in (theirs, parse(written(theirs, extbinary))):
        assert (profile.hashed_names, profile.inferred, profile.flow_sensitive) == (True,) * 3
        assert profile.symbols == {"main", "cold"}
        assert profile.functions[str(guid_of("g"))].head == 150


def test_reads_the_plain_binary_form(tmp_path):
    assert written(parse(converted(tmp_path, b"f:9:1\n 2: 9\n", "--binary"))) == b"f:9:1\n 2: 9\n"


def test_a_vtable_line_that_llvm_repeats_counts_once(tmp_path):
    text = b"f:9:1\n 1: 4\n 1: vtables V:5 \n 1: g:5\n  1: 5\n"
    assert (twice := converted(tmp_path, text, "--text")).count(b"vtables") == 2
    assert written(parse(twice)) == text


@pytest.mark.parametrize("version", [2, 3])
def test_reads_gcc(version):
    profile = parse(for_gcc(version))
    assert profile.gcov_version == version
    assert written(profile) == b"main:75:3\n 1.2: 70 f:60\n 2: f:5\n  1: 5\n"


def test_one_compilers_profile_is_not_written_for_the_other():
    for data, module in ((for_gcc(2), extbinary), (TEXTS["lines"], gcc)):
        with pytest.raises(postlink.UsageError, match="would misread"):
            written(parse(data), module)


names = st.text("abé_$.", min_size=1, max_size=3)
counts = st.integers(0, 2**56)
locations = st.tuples(st.integers(0, 65535), st.integers(0, 65535))


@st.composite
def functions(draw, depth=0):
    function = FunctionProfile(
        draw(names), lines=draw(st.dictionaries(locations, counts, max_size=2))
    )
    for location in function.lines:
        if targets := draw(st.dictionaries(names, counts, max_size=2)):
            function.calls[location] = Counter(targets)
    for callee in draw(st.lists(functions(depth + 1), max_size=2)) if depth < 2 else ():
        function.inlined[draw(locations), callee.name] = callee
    return function


@settings(max_examples=40, deadline=None)
@given(st.lists(functions(), min_size=1, max_size=2), counts)
def test_each_format_reads_back_what_it_wrote(listed, number):
    for module, version in ((gcc, 2), (gcc, 3), (llvm_text, None), (extbinary, None)):
        profile = SampleProfile({f.name: f for f in listed}, gcov_version=version)
        total_from_lines(profile.functions.values())
        listed[0].head, profile.probe_based = number, not version
        for function in profile.iter_nested():
            function.checksum = number * profile.probe_based
        again = parse(written(profile, module))
        assert written(again) == written(profile)
        assert again.kind == profile.kind


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    binaries = extbinary_files(tmp_path_factory.mktemp("extbinary"))
    return [for_gcc(2), for_gcc(3), *binaries]


@settings(max_examples=300, deadline=None)
@given(st.data())
def test_damage_gives_a_result_or_our_error(examples, data):
    original = data.draw(st.sampled_from([*examples, *TEXTS.values()]))
    with contextlib.suppress(postlink.PostlinkError):
        assert written(parse(data.draw(damaged(original))))


def test_every_cut_of_a_binary_file_is_an_error_with_a_place(examples):
    for data in examples:
        for size in range(9, len(data)):
            with pytest.raises(postlink.CorruptError, match=r"^p: offset 0x"):
                parse(data[:size])


@pytest.mark.parametrize("data", [*TEXTS.values(), *LAYOUTS.values()])
def test_text_with_crlf_or_a_mark_reads_the_same_and_a_cut_one_fails(saved, data):
    def tables(content):
        with postlink.open(saved(content)) as file:
            return {name: list(file.table(name)) for name in postlink.inspect(file).tables}

    assert tables(codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n")) == tables(data) != {}
    (error,) = postlink.inspect(postlink.open(saved(data[:-1]))).errors.values()
    assert error.section == f"line {len(data.splitlines())}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"f:1:1\n 1 2\n", "line 2: expected LOCATION"),
        (b"f:1:1\n  1: 2\n", "line 2: this line is indented"),
        (b"f:1:1\n 65536: 2\n", "line 2: 65536 does not fit"),
        (b"f:1:1\n 1: 2 g\n", "line 2: expected NAME:COUNT"),
        (b"f:1:1\n[g]:1:1\n", "line 2: calling contexts and plain"),
        (b"f:1:1\n !CFGChecksum: 1\ng:1:1\n 1: 1\n", "line 3: truncated or mixed"),
        (b"f:1\n", "line 1: expected NAME:TOTAL:HEAD"),
    ],
)
def test_bad_text_names_its_line(text, message):
    with pytest.raises(postlink.CorruptError, match=f"^p: {message}"):
        parse(text)


def test_depth_is_limited(monkeypatch):
    text = b"f:1:1\n" + b"".join(b" " * n + b"1: f:1\n" for n in range(1, 1001))
    binary = written(parse(text), extbinary)
    assert written(parse(binary)) == text
    monkeypatch.setenv("POSTLINK_MAX_PROFILE_DEPTH", "999")
    for data in (text, binary):
        with pytest.raises(postlink.LimitError):
            parse(data)


def test_sample_profiles_as_tables(saved):
    path = saved(TEXTS["lines"])
    tables = cli_json("inspect", "--json", path)[0]["tables"]
    assert [table["rows"] for table in tables.values()] == [4, 4, 2, 2]
    query = "SELECT context, count FROM profile_lines WHERE function = 'f'"
    assert cli_json("sql", "--json", query, path) == [{"context": "main:3 @ f", "count": 50}]
    assert "main,main,main,2,1,g,150" in cli("dump", "profile_calls", path, "--format=csv").stdout
    assert "whose tables inspect lists" in cli_error("dump", "functions", path)


def test_layouts_as_tables(saved):
    def rows(kind, table):
        return [tuple(row) for row in postlink.open(saved(LAYOUTS[kind])).table(table)]

    assert rows("fdata", "bolt_counts")[0] == ("main", 0x10, "f", 0, 2, 30)
    assert rows("clusters", "cluster_functions")[0] == ("main", "alias", "a.c", 2, 3)
    assert rows("clusters", "cluster_blocks")[2] == ("main", 1, 1, 1, 0, None, None)
    assert rows("hashes", "cluster_blocks")[0] == ("main", 0, 0, None, None, 100, 0x8A)
    assert rows("hashes", "cluster_edges")[0] == ("main", 0, 0, 1, 0, 100)
