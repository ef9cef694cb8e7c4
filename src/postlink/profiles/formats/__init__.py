"""The files of profiles and layouts. Each is read and written in one module."""

#: Each format of sample profile, and its `write(profile, stream, hash_names)` in this package.
#: They are named, and not imported, so that a command's help can list them at once.
SAMPLE_FORMATS = {
    "extbinary": "extbinary:write",
    "gcc": "gcc:write",
    "text": "llvm_text:write",
}
