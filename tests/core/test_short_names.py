"""Names for people: short, distinct, and accepted back."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from postlink.core.names import display, readable, short_paths, shortening_names
from postlink.core.short_names import ShortNames, names_shown_as

INSERT = "_ZNSt6vectorI{0}SaI{0}EE17_M_realloc_insertIJRK{0}EEEvN9__gnu_cxx17__normal_iteratorIP{0}S1_EEDpOT_"  # noqa: E501
RUST_DROP = (
    "_ZN91_$LT$alloc..vec..Vec$LT$ElementOfALongType$C$Alloc$GT$$u20$as$u20$core..ops..drop..Drop$GT$"
    "4drop17h{}E"
)


def short_names(names):
    texts = ShortNames()
    texts.add(names)
    return {name: texts[name] for name in names}


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("main", "main"),
        ("_Z9find_zoneR6Parcel", "find_zone(Parcel&)"),
        (INSERT.format("i"), "std::vector<…>::_M_realloc_insert<…>(…)"),
        (INSERT.format("i") + ".cold", "std::vector<…>::_M_realloc_insert<…>(…) (.cold)"),
        (
            "_ZN7testing15AssertionResultlsIdEERS0_RKT_",
            "testing::AssertionResult::operator<<<…>(…)",
        ),
        (RUST_DROP.format("0123456789abcdef"), "<alloc::vec::Vec<…> as Drop>::drop"),
    ],
)
def test_the_class_and_the_method_stay(name, short):
    assert short_names([name]) == {name: short}


def test_namesakes_show_the_argument_in_which_they_differ():
    names = [INSERT.format(kind) for kind in "id"]
    assert list(short_names(names).values()) == [
        "std::vector<int, …>::_M_realloc_insert<…>(…)",
        "std::vector<double, …>::_M_realloc_insert<…>(…)",
    ]


IN_NAMESPACES = [
    INSERT.format(f"N17a_library_of_ours19its_inner_namespace12some_details3{kind}E").replace(
        "S1_", "i"
    )
    for kind in ("Row", "Key")
]


def test_an_argument_that_is_too_long_loses_its_namespaces():
    assert list(short_names(IN_NAMESPACES).values()) == [
        "std::vector<Row, …>::_M_realloc_insert<…>(…)",
        "std::vector<Key, …>::_M_realloc_insert<…>(…)",
    ]


@pytest.mark.parametrize(
    "names",
    [
        ["_ZN1AD0Ev", "_ZN1AD2Ev"],
        ["helper.__uniq.1", "helper.__uniq.2"],
        [RUST_DROP.format(digit * 16) for digit in "ab"],
        [INSERT.format(kind) for kind in "idc"],
        IN_NAMESPACES,
        [INSERT.format(kind).replace("S1_", "i") for kind in ("3Row", "N2db3RowE")],
    ],
)
def test_each_text_leads_back_to_its_own_name(names):
    for name, text in short_names(names).items():
        assert names_shown_as(text, names) == {name}


@given(st.lists(st.text("a<>(), :&[]", max_size=12).map(("x" * 44).__add__), unique=True))
def test_no_two_names_read_the_same_whenever_they_come(names):
    assert len(set(short_names(names).values())) == len(names)
    with shortening_names():
        assert len(set(map(display, names))) == len(names)


def test_the_library_shows_names_whole():
    assert display(INSERT.format("i")).startswith("void std::vector<int, std::allocator<int>>::")
    assert "Vec<ElementOfALongType,Alloc> as core::ops::drop::Drop>" in readable(
        RUST_DROP.format("0" * 16)
    )


def test_paths_keep_the_folders_that_tell_them_apart():
    with shortening_names():
        endings = short_paths(["/a/x/f.h", "/a/y/f.h", "/a/g.h"])
    assert endings == {"/a/x/f.h": "x/f.h", "/a/y/f.h": "y/f.h", "/a/g.h": "g.h"}
