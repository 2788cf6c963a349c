"""Which vector instructions this CPU and operating system support. Built for the baseline only."""

cdef extern from *:
    """
    #if defined(__GNUC__) && defined(__x86_64__)
    static int sma_vector_level(void) {
        __builtin_cpu_init();
        if (!(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))) return 0;
        return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq")
            && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") ? 2 : 1;
    }
    #elif defined(_MSC_VER) && defined(_M_X64)
    #include <intrin.h>
    static int sma_vector_level(void) {
        const unsigned fma_xsave_avx = 0x18001000u, avx2 = 0x20u, avx512 = 0xd0030000u;
        int info[4];
        __cpuid(info, 1);
        if ((info[2] & fma_xsave_avx) != fma_xsave_avx || (_xgetbv(0) & 6) != 6) return 0;
        __cpuidex(info, 7, 0);
        if (!(info[1] & avx2)) return 0;
        return (info[1] & avx512) == avx512 && (_xgetbv(0) & 0xe6) == 0xe6 ? 2 : 1;
    }
    #else
    static int sma_vector_level(void) { return 0; }
    #endif
    """
    int sma_vector_level()


def vector_level():
    """Return 0 for the baseline, 1 for AVX2 with FMA, and 2 for AVX-512."""
    return sma_vector_level()
