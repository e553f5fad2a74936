//! Vectors of each instruction set behind one trait, so that a kernel is written once.

use std::ops::{Add, AddAssign, Mul};

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Isa(Level);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    Portable,
}

impl Isa {
    /// Fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        let levels = [
            #[cfg(target_arch = "x86_64")]
            (Level::Avx512, is_x86_feature_detected!("avx512f")),
            #[cfg(target_arch = "x86_64")]
            (Level::Avx2, is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")),
            (Level::Portable, true),
        ];
        levels.into_iter().filter_map(|(level, present)| present.then_some(Self(level)))
    }

    pub fn best() -> Self {
        Self::available().next().unwrap_or(Self(Level::Portable))
    }

    /// The values of `T` in one vector.
    pub fn lanes<T: Real>(self) -> usize {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => T::Avx512::LANES,
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => T::Avx2::LANES,
            Level::Portable => Portable::<T>::LANES,
        }
    }

    pub fn level(self) -> Level {
        self.0
    }
}

/// The most lanes of any vector. Kernels work on multiples of it.
pub const WIDEST: usize = 16;

/// `f32` or `f64`, with its vector in each instruction set.
pub trait Real:
    Copy + Default + Send + Sync + Into<f64> + Add<Output = Self> + Mul<Output = Self> + AddAssign
{
    #[cfg(target_arch = "x86_64")]
    type Avx512: Vector<Self>;
    #[cfg(target_arch = "x86_64")]
    type Avx2: Vector<Self>;

    fn narrow(value: f64) -> Self;
}

impl Real for f64 {
    #[cfg(target_arch = "x86_64")]
    type Avx512 = std::arch::x86_64::__m512d;
    #[cfg(target_arch = "x86_64")]
    type Avx2 = std::arch::x86_64::__m256d;

    #[inline(always)]
    fn narrow(value: f64) -> Self {
        value
    }
}

impl Real for f32 {
    #[cfg(target_arch = "x86_64")]
    type Avx512 = std::arch::x86_64::__m512;
    #[cfg(target_arch = "x86_64")]
    type Avx2 = std::arch::x86_64::__m256;

    #[inline(always)]
    fn narrow(value: f64) -> Self {
        value as f32
    }
}

/// Exactly `LANES` values of `T`.
///
/// # Safety
/// Every method needs the vector's instruction set, and pointers to `LANES` valid values.
pub trait Vector<T>: Copy {
    const LANES: usize = size_of::<Self>() / size_of::<T>();

    unsafe fn splat(value: T) -> Self;
    unsafe fn plus(self, other: Self) -> Self;
    /// `self + a·b`.
    unsafe fn plus_product(self, a: Self, b: Self) -> Self;
    /// The sum of each vector's lanes.
    unsafe fn totals(vectors: [Self; 4]) -> [T; 4];

    #[inline(always)]
    unsafe fn load(from: *const T) -> Self {
        // SAFETY: the caller vouches for the pointer, and any bits are a valid vector.
        unsafe { from.cast::<Self>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut T) {
        // SAFETY: the caller vouches for the pointer.
        unsafe { to.cast::<Self>().write_unaligned(self) }
    }
}

/// What the compiler makes of plain arrays.
pub type Portable<T> = [T; 4];

impl<T: Real> Vector<T> for Portable<T> {
    #[inline(always)]
    unsafe fn splat(value: T) -> Self {
        [value; 4]
    }

    #[inline(always)]
    unsafe fn plus(self, other: Self) -> Self {
        std::array::from_fn(|i| self[i] + other[i])
    }

    #[inline(always)]
    unsafe fn plus_product(self, a: Self, b: Self) -> Self {
        std::array::from_fn(|i| self[i] + a[i] * b[i])
    }

    #[inline(always)]
    unsafe fn totals(vectors: [Self; 4]) -> [T; 4] {
        vectors.map(|[a, b, c, d]| (a + b) + (c + d))
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::Vector;

    macro_rules! vector {
        ($vector:ty, $real:ty, $splat:ident, $add:ident, $fma:ident, |$all:pat_param| $totals:expr) => {
            impl Vector<$real> for $vector {
                #[inline(always)]
                unsafe fn splat(value: $real) -> Self {
                    // SAFETY: the caller vouches for the instruction set.
                    unsafe { $splat(value) }
                }

                #[inline(always)]
                unsafe fn plus(self, other: Self) -> Self {
                    // SAFETY: as above.
                    unsafe { $add(self, other) }
                }

                #[inline(always)]
                unsafe fn plus_product(self, a: Self, b: Self) -> Self {
                    // SAFETY: as above.
                    unsafe { $fma(a, b, self) }
                }

                #[inline(always)]
                unsafe fn totals($all: [Self; 4]) -> [$real; 4] {
                    // SAFETY: as above. A vector of four lanes is an array of four.
                    unsafe { $totals }
                }
            }
        };
    }

    vector!(__m512d, f64, _mm512_set1_pd, _mm512_add_pd, _mm512_fmadd_pd, |[a, b, c, d]| {
        let ab = _mm512_add_pd(_mm512_unpacklo_pd(a, b), _mm512_unpackhi_pd(a, b));
        let cd = _mm512_add_pd(_mm512_unpacklo_pd(c, d), _mm512_unpackhi_pd(c, d));
        let all = _mm512_add_pd(
            _mm512_shuffle_f64x2::<0x44>(ab, cd),
            _mm512_shuffle_f64x2::<0xee>(ab, cd),
        );
        let all = _mm512_shuffle_f64x2::<0xd8>(all, all);
        let all = _mm256_add_pd(_mm512_castpd512_pd256(all), _mm512_extractf64x4_pd::<1>(all));
        transmute::<__m256d, [f64; 4]>(all)
    });

    vector!(__m512, f32, _mm512_set1_ps, _mm512_add_ps, _mm512_fmadd_ps, |[a, b, c, d]| {
        let ab = _mm512_add_ps(_mm512_unpacklo_ps(a, b), _mm512_unpackhi_ps(a, b));
        let cd = _mm512_add_ps(_mm512_unpacklo_ps(c, d), _mm512_unpackhi_ps(c, d));
        let all =
            _mm512_add_ps(_mm512_shuffle_ps::<0x44>(ab, cd), _mm512_shuffle_ps::<0xee>(ab, cd));
        let all = _mm512_add_ps(all, _mm512_shuffle_f32x4::<0x4e>(all, all));
        let all = _mm_add_ps(_mm512_castps512_ps128(all), _mm512_extractf32x4_ps::<1>(all));
        transmute::<__m128, [f32; 4]>(all)
    });

    vector!(__m256d, f64, _mm256_set1_pd, _mm256_add_pd, _mm256_fmadd_pd, |[a, b, c, d]| {
        let (ab, cd) = (_mm256_hadd_pd(a, b), _mm256_hadd_pd(c, d));
        let low = _mm256_permute2f128_pd::<0x20>(ab, cd);
        transmute::<__m256d, [f64; 4]>(_mm256_add_pd(low, _mm256_permute2f128_pd::<0x31>(ab, cd)))
    });

    vector!(__m256, f32, _mm256_set1_ps, _mm256_add_ps, _mm256_fmadd_ps, |[a, b, c, d]| {
        let all = _mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d));
        let all = _mm_add_ps(_mm256_castps256_ps128(all), _mm256_extractf128_ps::<1>(all));
        transmute::<__m128, [f32; 4]>(all)
    });
}
