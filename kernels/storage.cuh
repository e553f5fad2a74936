// The case's dtype, without the toolkit's headers. Users' kernels get this file too.
// One of BNAUDIT_F32, BNAUDIT_F16, BNAUDIT_BF16 and BNAUDIT_F64 is defined.

namespace bnaudit {

#if defined(BNAUDIT_F64)
typedef double Real;
#else
typedef float Real;
#endif

#if defined(BNAUDIT_F16)
struct T {
    unsigned short bits;
};

__device__ inline float widen(T stored) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(stored.bits));
    return value;
}

__device__ inline T narrow(float value) {
    T stored;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(stored.bits) : "f"(value));
    return stored;
}
#elif defined(BNAUDIT_BF16)
struct T {
    unsigned short bits;
};

__device__ inline float widen(T stored) { return __uint_as_float((unsigned)stored.bits << 16); }

__device__ inline T narrow(float value) {
    T stored;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(stored.bits) : "f"(value));
#else
    // To nearest, ties to even.
    unsigned bits = __float_as_uint(value);
    stored.bits = value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
    return stored;
}
#else
typedef Real T;

__device__ inline Real widen(T stored) { return stored; }
__device__ inline T narrow(Real value) { return value; }
#endif

}  // namespace bnaudit
