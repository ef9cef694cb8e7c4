# The numbers of the DWARF standard that only compiled code needs. The rest are in layout.py.

cdef enum:
    # These three call-frame instructions have an operand in their low six bits.
    DW_CFA_advance_loc = 0x40
    DW_CFA_offset = 0x80
    DW_CFA_restore = 0xC0
    DW_CFA_HIGH_BITS = 0xC0
    DW_CFA_nop = 0x00
    DW_CFA_set_loc = 0x01
    DW_CFA_advance_loc1 = 0x02
    DW_CFA_advance_loc2 = 0x03
    DW_CFA_advance_loc4 = 0x04
    DW_CFA_offset_extended = 0x05
    DW_CFA_restore_extended = 0x06
    DW_CFA_undefined = 0x07
    DW_CFA_same_value = 0x08
    DW_CFA_register = 0x09
    DW_CFA_remember_state = 0x0A
    DW_CFA_restore_state = 0x0B
    DW_CFA_def_cfa = 0x0C
    DW_CFA_def_cfa_register = 0x0D
    DW_CFA_def_cfa_offset = 0x0E
    DW_CFA_def_cfa_expression = 0x0F
    DW_CFA_expression = 0x10
    DW_CFA_offset_extended_sf = 0x11
    DW_CFA_def_cfa_sf = 0x12
    DW_CFA_def_cfa_offset_sf = 0x13
    DW_CFA_val_offset = 0x14
    DW_CFA_val_offset_sf = 0x15
    DW_CFA_val_expression = 0x16
    DW_CFA_MIPS_advance_loc8 = 0x1D
    DW_CFA_AARCH64_negate_ra_state_with_pc = 0x2C
    DW_CFA_GNU_window_save = 0x2D
    DW_CFA_GNU_args_size = 0x2E
    DW_CFA_GNU_negative_offset_extended = 0x2F

    # A pointer's encoding in .eh_frame: a width, a sign, and what the value is added to.
    DW_EH_PE_WIDTH = 0x07
    DW_EH_PE_FORMAT = 0x0F
    DW_EH_PE_APPLICATION = 0x70
    DW_EH_PE_uleb128 = 0x01
    DW_EH_PE_signed = 0x08
    DW_EH_PE_pcrel = 0x10
    DW_EH_PE_omit = 0xFF

    DW_LNS_extended_op = 0
    DW_LNS_copy = 1
    DW_LNS_advance_pc = 2
    DW_LNS_advance_line = 3
    DW_LNS_set_file = 4
    DW_LNS_set_column = 5
    DW_LNS_const_add_pc = 8
    DW_LNS_fixed_advance_pc = 9
    DW_LNE_end_sequence = 1
    DW_LNE_set_address = 2
    DW_LNE_set_discriminator = 4

    DW_RLE_end_of_list = 0
    DW_RLE_base_addressx = 1
    DW_RLE_startx_endx = 2
    DW_RLE_startx_length = 3
    DW_RLE_offset_pair = 4
    DW_RLE_base_address = 5
    DW_RLE_start_end = 6
    DW_RLE_start_length = 7
