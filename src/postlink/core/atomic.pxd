# For a spin lock, which a signal handler may take.
cdef extern from *:
    int SEQUENTIAL "__ATOMIC_SEQ_CST"
    bint test_and_set "__atomic_test_and_set"(char* flag, int order) noexcept nogil
    void clear_flag "__atomic_clear"(char* flag, int order) noexcept nogil
