"""The names of the CPU features by which alternatives are chosen."""

import numpy as np

from postlink.core.arrays import Addresses
from postlink.jobs.kernel.build import release_of
from postlink.objfile.base import Machine, ObjectFile
from postlink.objfile.elf import ElfFile
from postlink.tables.kernel.memory import strings_at

WORD_BITS = 32
_POINTER_SIZE = 8
#: A kernel names only the features of /proc/cpuinfo, and a module none. These, by word and bit, are
#: those that Debian's 6.1, 6.12 and 7.2 patch by, less any bit that has had two meanings in them.
_X86_FEATURES = {
    0: "3:pse 4:tsc 12:mtrr 13:pge 16:pat 19:clflush 27:selfsnoop",
    1: "20:nx 26:gbpages 27:rdtscp",
    3: "14:syscall32 16:rep_good 21:always 22:xtopology 28:aperfmperf",
    4: "3:mwait 5:vmx 13:cx16 17:pcid 23:popcnt 26:xsave 27:osxsave 30:rdrand 31:hypervisor",
    6: "2:svm 8:3dnowprefetch 22:topoext 26:bpext",
    7: "2:cpb 8:hw_pstate 10:xcompacted 11:pti 12:kernel_ibrs 16:msr_spec_ctrl 19:rsb_ctxsw "
    "21:use_ibpb 22:use_ibrs_fw 23:spec_store_bypass_disable 24:ls_cfg_ssbd 26:ibpb 28:zen",
    8: "5:coherency_sfw_no 15:vmmcall 16:xenpv 18:vmcall 19:vmw_vmmcall 20:pvunlock "
    "21:vcpupreempt 22:tdx_guest",
    9: "0:fsgsbase 1:tsc_adjust 2:sgx 9:erms 10:invpcid 16:avx512f 18:rdseed 20:smap "
    "23:clflushopt 24:clwb",
    10: "0:xsaveopt 1:xsavec 3:xsaves 4:xfd",
    11: "4:fence_swapgs_user 5:fence_swapgs_kernel 9:sgx2 10:entry_ibpb 12:retpoline "
    "13:retpoline_lfence 14:rethunk 15:unret 16:use_ibpb_fw 19:call_depth 20:msr_tsx_ctrl "
    "23:user_shstk 24:srso 25:srso_alias 27:apic_msrs_fence 28:zen2 29:zen3 30:zen4 31:zen1",
    12: "6:lass 11:fsrs 17:fred 18:lkgs 19:wrmsrns",
    13: "3:invlpgb 9:wbnoinvd 24:amd_ssbd 25:virt_ssbd 27:cppc",
    14: "1:ida 7:hwp 8:hwp_notify 15:hwp_highest_perf_change",
    16: "2:umip 3:pku 4:ospke 5:waitpkg 7:shstk 16:la57 29:enqcmd 30:sgx_lc",
    17: "0:overflow_recov 1:succor 2:cppc_perf_prio 3:smca",
    18: "4:fsrm 9:srbds_ctrl 14:serialize 15:hybrid_cpu 19:arch_lbr 20:ibt 24:amx_tile "
    "31:spec_ctrl_ssbd",
    19: "10:sme_coherent 21:rmpread",
    20: "2:lfence_rdtsc",
    21: "0:amd_lbr_pmc_freeze 1:clear_bhb_loop 3:clear_bhb_hw 10:indirect_thunk_its "
    "14:ibpb_exit_to_user",
}
_FIRST_RELEASE, _LAST_RELEASE = (6, 1), (7, 2)


def feature_names(file: ObjectFile) -> dict[int, str]:
    if file.machine == Machine.AARCH64:
        return _arm64_names(file)
    names: dict[int, str] = {}
    if _FIRST_RELEASE <= (release_of(file) or ()) <= _LAST_RELEASE:
        for word, listed in _X86_FEATURES.items():
            pairs = (feature.split(":") for feature in listed.split())
            names |= {word * WORD_BITS + int(bit): name for bit, name in pairs}
    features, bugs = (_words_of(file, name) for name in ("x86_cap_flags", "x86_bug_flags"))
    pointers, _ = file.read_integers(np.concatenate([features, bugs]), _POINTER_SIZE)
    for number, name in enumerate(strings_at(file, pointers).to_numpy()):
        if name and pointers[number]:
            names[number] = name if number < len(features) else f"bug_{name}"
    return names


def _words_of(file: ObjectFile, array: str) -> Addresses:
    """The address of each word of a variable."""
    row = file.symbols.defined(array)
    if row is None:
        return np.zeros(0, np.uint64)
    size = min(int(file.symbols.size[row]), len(file.data))
    return np.arange(0, size, _POINTER_SIZE, dtype=np.uint64) + np.uint64(file.symbols.address[row])


def _arm64_names(file: ObjectFile) -> dict[int, str]:
    """A capability's structure begins with a pointer to its description, and then its number."""
    words = np.concatenate([_words_of(file, name) for name in ("arm64_features", "arm64_errata")])
    names = {}
    for section in file.sections_named(".rela.dyn"):
        assert isinstance(file, ElfFile)
        relocations = file.read_relocations(section)
        if relocations.addend is None:
            continue
        inside = np.isin(relocations.offset, words)
        texts = strings_at(file, relocations.addend[inside].astype(np.uint64)).to_numpy()
        numbers, _ = file.read_integers(relocations.offset[inside] + np.uint64(_POINTER_SIZE), 2)
        for number, text in zip(numbers.tolist(), texts, strict=True):
            if text and len(text) > 2 and text.isascii() and text.isprintable():
                names[number] = f'"{text}"'
    return names
