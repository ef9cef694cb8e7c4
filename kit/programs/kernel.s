# A small x86-64 kernel, or with MODULE a module, that has an entry in every table.
# ALT_SIZE, BUG_FORMAT, BUG_SOURCE, ORC_BITS and HANDLERS choose among the layouts.

.macro function name
    .p2align 4, 0xcc
    .globl \name
    .type \name, @function
\name:
.endm

.macro end name
    .size \name, . - \name
.endm

.macro object name, size
    .p2align 3
    .globl \name
    .type \name, @object
    .size \name, \size
\name:
.endm

# Puts the address of the next instruction in a table, and after it any further directive.
.macro listed table, rest:vararg
.Lsite\@:
    .pushsection \table, "a"
    .long .Lsite\@ - .
    \rest
    .popsection
.endm

.macro orc sp_offset, bits=ORC_BITS, bp_offset=0
    listed .orc_unwind_ip
    .pushsection .orc_unwind, "a"
    .short \sp_offset, \bp_offset, \bits
    .popsection
.endm

.macro orc_end
    orc 0, 0
.endm

.macro far opcode, target
    .byte \opcode
    .long \target - . - 4
.endm

.macro return
    listed .return_sites
    far 0xe9, __x86_return_thunk
.endm

.macro direct_call target
    listed .call_sites
    call \target
.endm

.macro traced name
    function \name
    orc 8
    listed .ibt_endbr_seal
    endbr64
    .pushsection __mcount_loc, "a"
    .quad \name + 4
    .popsection
    direct_call __fentry__
.endm

.macro jump_label target, key
    listed __jump_table, .long \target - .
    .pushsection __jump_table, "a"
    .quad \key - .
    .popsection
.endm

.macro may_fault fixup
    listed __ex_table, .long \fixup - .
    .pushsection __ex_table, "a"
    .if HANDLERS
    .long ex_handler_default - .
    .else
    .long 3 | 2 << 8 | -14 << 16
    .endif
    .popsection
.endm

.macro bug line, flags
    listed __bug_table
    .pushsection __bug_table, "a"
    .if BUG_FORMAT
    .long format - .
    .endif
    .if BUG_SOURCE
    .long source_file - .
    .short \line, \flags
    .else
    .short \flags, 0
    .endif
    .popsection
    ud2
.endm

# Three bytes that become lfence on a CPU that lacks a feature.
.macro alternative feature
    .pushsection .altinstr_replacement, "ax"
.Lreplacement\@:
    lfence
    .popsection
    listed .altinstructions, .long .Lreplacement\@ - .
    .pushsection .altinstructions, "a"
    .if ALT_SIZE == 14
    .short \feature, 1
    .else
    .short \feature | 0x8000
    .endif
    .byte 3, 3
    .fill ALT_SIZE % 2
    .popsection
    nopl (%rax)
.endm

.macro pci_fixup stage, device, hook
    .pushsection .pci_fixup, "a"
__start_pci_fixups_\stage:
    .short 0x8086, \device
    .long -1, 0, \hook - .
__end_pci_fixups_\stage:
    .popsection
.endm

    .text
traced write_file
    push %rbp
    orc 16, ORC_BITS | 0x10, -16
    jump_label .Ltrace, tracing+8
    .byte 0x66, 0x90
.Ltraced:
    alternative 40
    may_fault .Lfailed
    mov (%rsi), %eax
    listed .smp_locks
    lock incl (%rdi)
    listed .retpoline_sites
    .byte 0x2e
    call __x86_indirect_thunk_r11
    direct_call read_file
    pop %rbp
    orc 8
    return
    orc 16, ORC_BITS | 0x10, -16
.Ltrace:
    listed .static_call_sites, .long __SCK__clock - .
    call __SCT__clock
    jmp .Ltraced
.Lfailed:
    bug 42, 0x903
    jmp .Ltraced
    orc_end
end write_file

traced read_file
    jump_label .Lslow, tracing+8+1
    far 0xe9, .Lslow
    alternative 41
    may_fault .Lslow
    mov (%rsi), %eax
    listed .smp_locks
    lock decl (%rdi)
    .pushsection .parainstructions, "a"
    .quad .Lparavirt
    .byte 7, 6  # Padding comes only before a further entry.
    .popsection
.Lparavirt:
    call *tracing(%rip)
    listed .retpoline_sites
    call __x86_indirect_thunk_rax
    mov $0xe8, %eax  # Holds what looks like a call.
    return
.Lslow:
    bug 77, 0
    # Where a key is not exported, a module names its trampoline.
    .if MODULE
    listed .static_call_sites, .long __SCT__idle + 1 - .
    .else
    listed .static_call_sites, .long __SCK__idle + 1 - .
    .endif
    far 0xe9, __SCT__idle
    orc_end
end read_file

.irp name, quirk, native_clock, ex_handler_default
function \name
    orc 8
    return
    orc_end
end \name
.endr

.if MODULE
    .section .modinfo, "a"
    .asciz "license=GPL"
.else
    pci_fixup early, 0x1234, quirk
    pci_fixup suspend_late, 0x5678, native_clock

    .irp name, __fentry__, __x86_return_thunk, __x86_indirect_thunk_rax, __x86_indirect_thunk_r11
    function \name
        ret
    end \name
    .endr

    function __SCT__clock
        far 0xe9, native_clock
        ud1 %esp, %ecx
    end __SCT__clock
    function __SCT__idle
        listed .static_call_tramp_key, .long __SCK__idle - .
        return
        ud1 %esp, %ecx
    end __SCT__idle
    .fill 2048, 1, 0xcc

    .section .init.text, "ax"
    function setup
        call quirk
        .fill 256, 1, 0xcc
    end setup

    .section __ksymtab, "a"
    .long read_file - ., exported_name - ., 0

    .section runtime_ptr_table, "a"
    .long write_file + 0x1b - .

    .section .cfi_sites, "a"
    .long ex_handler_default - .

    .data
    object __SCK__clock, 16
    .quad native_clock, 1
    object __SCK__idle, 16
    .quad 0, 1
.endif

    .data
object tracing, 16
    .quad 0, 0

    .section .rodata
object linux_banner, 16
    .asciz "Linux version 6"
source_file:
    .asciz "fs/read_write.c"
format:
    .asciz "wrote %d bytes"
exported_name:
    .asciz "read_file"
