//! The two inner loops. Both run their vectors along the positions of a patch, in which a term
//! (a channel and a tap) is one constant offset, so that no im2col matrix is ever built.

use std::marker::PhantomData;
use std::ops::Range;

use super::simd::{Isa, Level, Portable, Real, Vector, WIDEST};

/// The positions that a kernel works on, in vectors of `T`.
pub struct Vectors<T> {
    isa: Isa,
    starts: Vec<usize>,
    /// No vector reaches past this.
    end: usize,
    of: PhantomData<T>,
}

impl<T: Real> Vectors<T> {
    pub fn new(isa: Isa, positions: usize, is_wanted: impl Fn(Range<usize>) -> bool) -> Self {
        let lanes = isa.lanes::<T>();
        let starts = (0..positions).step_by(lanes).filter(|&start| is_wanted(start..start + lanes));
        Self {
            isa,
            starts: starts.collect(),
            end: positions.next_multiple_of(WIDEST),
            of: PhantomData,
        }
    }
}

/// `sums[row][p] (+)= Σ weights[row][term] · patch[offsets[term] + p]`.
pub struct Multiply<'a, T> {
    /// Panels of `height` rows, `panel_pitch` apart, each stored as `[term][row]`.
    pub weights: &'a [T],
    pub panel_pitch: usize,
    pub height: usize,
    pub patch: &'a [T],
    pub offsets: &'a [usize],
    /// Whole panels of rows, `pitch` apart.
    pub sums: &'a mut [T],
    pub pitch: usize,
    pub vectors: &'a Vectors<T>,
    /// Whether to add to `sums`, or to overwrite them.
    pub accumulate: bool,
}

/// The rows of a panel: as many as the registers hold, unless there are few filters.
pub fn panel_height(isa: Isa, filters: usize) -> usize {
    let most = match isa.level() {
        #[cfg(target_arch = "x86_64")]
        Level::Avx512 => 8,
        _ => 4,
    };
    filters.next_power_of_two().min(most)
}

impl<T: Real> Multiply<'_, T> {
    pub fn run(mut self) {
        let Vectors { isa, end: padded, .. } = *self.vectors;
        let last_panel = (self.panels() - 1) * self.panel_pitch;
        assert!(self.height.is_power_of_two() && self.height == panel_height(isa, self.height));
        assert!(last_panel + self.offsets.len() * self.height <= self.weights.len());
        assert!(padded <= self.pitch && reach(self.offsets, padded) <= self.patch.len());
        // SAFETY: an `Isa` exists only for what the processor has. The bounds are checked above.
        unsafe {
            match isa.level() {
                #[cfg(target_arch = "x86_64")]
                Level::Avx512 => self.avx512(),
                #[cfg(target_arch = "x86_64")]
                Level::Avx2 => self.avx2(),
                Level::Portable => match self.height {
                    4 => self.sweep::<Portable<T>, 4, 1>(),
                    2 => self.sweep::<Portable<T>, 2, 2>(),
                    _ => self.sweep::<Portable<T>, 1, 4>(),
                },
            }
        }
    }

    fn panels(&self) -> usize {
        self.sums.len() / (self.height * self.pitch)
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f")]
    unsafe fn avx512(&mut self) {
        // SAFETY: `run` has checked the bounds.
        unsafe {
            match self.height {
                8 => self.sweep::<T::Avx512, 8, 3>(),
                4 => self.sweep::<T::Avx512, 4, 4>(),
                2 => self.sweep::<T::Avx512, 2, 6>(),
                _ => self.sweep::<T::Avx512, 1, 8>(),
            }
        }
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,fma")]
    unsafe fn avx2(&mut self) {
        // SAFETY: `run` has checked the bounds.
        unsafe {
            match self.height {
                // Three vectors would take all 16 registers, and the compiler then spills a sum.
                4 => self.sweep::<T::Avx2, 4, 2>(),
                2 => self.sweep::<T::Avx2, 2, 4>(),
                _ => self.sweep::<T::Avx2, 1, 8>(),
            }
        }
    }

    #[inline(always)]
    unsafe fn sweep<V: Vector<T>, const ROWS: usize, const WIDE: usize>(&mut self) {
        let (whole, rest) = self.vectors.starts.as_chunks();
        // SAFETY: `run` has checked the bounds for positions up to a multiple of any vector.
        unsafe {
            self.columns::<V, ROWS, WIDE>(whole);
            self.columns::<V, ROWS, 1>(rest.as_chunks().0);
        }
    }

    /// A column of the patch stays in the first-level cache while the panels stream past it.
    #[inline(always)]
    unsafe fn columns<V: Vector<T>, const ROWS: usize, const WIDE: usize>(
        &mut self,
        columns: &[[usize; WIDE]],
    ) {
        let panels = self.panels();
        for &starts in columns {
            for panel in 0..panels {
                // SAFETY: `run` has checked the bounds, and `ROWS` is the panels' height.
                unsafe {
                    let mut weights = self.weights.as_ptr().add(panel * self.panel_pitch);
                    let patch = starts.map(|start| self.patch.as_ptr().add(start));
                    let mut tile = [[V::splat(T::default()); WIDE]; ROWS];
                    for &offset in self.offsets {
                        let mut values = [V::splat(T::default()); WIDE];
                        for (column, value) in values.iter_mut().enumerate() {
                            *value = V::load(patch[column].add(offset));
                        }
                        for (row, sums) in tile.iter_mut().enumerate() {
                            let weight = V::splat(*weights.add(row));
                            for (sum, &value) in sums.iter_mut().zip(&values) {
                                *sum = sum.plus_product(weight, value);
                            }
                        }
                        weights = weights.add(ROWS);
                    }
                    let corner = self.sums.as_mut_ptr().add(panel * ROWS * self.pitch);
                    for (row, sums) in tile.iter().enumerate() {
                        for (column, &sum) in sums.iter().enumerate() {
                            let cell = corner.add(row * self.pitch + starts[column]);
                            if self.accumulate { sum.plus(V::load(cell)) } else { sum }.store(cell);
                        }
                    }
                }
            }
        }
    }
}

/// `sums[row][term] += Σ rows[row][p] · patch[offsets[term] + p]`.
pub struct Dots<'a, T> {
    /// `pitch` apart, and zero wherever a vector holds no position.
    pub rows: &'a [T],
    pub pitch: usize,
    pub vectors: &'a Vectors<T>,
    pub patch: &'a [T],
    pub offsets: &'a [[usize; 4]],
    pub sums: &'a mut [[T; 4]],
}

impl<T: Real> Dots<'_, T> {
    pub fn run(mut self) {
        let Vectors { isa, end: padded, .. } = *self.vectors;
        assert!(padded <= self.pitch && self.count() * self.pitch <= self.rows.len());
        assert!(reach(self.offsets.as_flattened(), padded) <= self.patch.len());
        // SAFETY: an `Isa` exists only for what the processor has. The bounds are checked above.
        unsafe {
            match isa.level() {
                #[cfg(target_arch = "x86_64")]
                Level::Avx512 => self.avx512(),
                #[cfg(target_arch = "x86_64")]
                Level::Avx2 => self.avx2(),
                Level::Portable => _ = self.bands::<Portable<T>, 1>(0),
            }
        }
    }

    fn count(&self) -> usize {
        self.sums.len() / self.offsets.len()
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f")]
    unsafe fn avx512(&mut self) {
        // SAFETY: `run` has checked the bounds.
        unsafe {
            // Eight rows go faster as 4 + 4 than as 6 + 2.
            let done = if self.count() == 8 { 0 } else { self.bands::<T::Avx512, 6>(0) };
            let done = self.bands::<T::Avx512, 4>(done);
            let done = self.bands::<T::Avx512, 2>(done);
            self.bands::<T::Avx512, 1>(done);
        }
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,fma")]
    unsafe fn avx2(&mut self) {
        // SAFETY: `run` has checked the bounds.
        unsafe {
            let done = self.bands::<T::Avx2, 3>(0);
            let done = self.bands::<T::Avx2, 2>(done);
            self.bands::<T::Avx2, 1>(done);
        }
    }

    /// Does as many bands of `ROWS` rows as fit from `first` on, and returns the next row.
    /// A band stays in the first-level cache while the patch streams past it.
    #[inline(always)]
    unsafe fn bands<V: Vector<T>, const ROWS: usize>(&mut self, mut first: usize) -> usize {
        let count = self.count();
        while first + ROWS <= count {
            for (quad, offsets) in self.offsets.iter().enumerate() {
                // SAFETY: `run` has checked the bounds for positions up to a multiple of any vector.
                unsafe {
                    let rows = self.rows.as_ptr().add(first * self.pitch);
                    let terms = offsets.map(|offset| self.patch.as_ptr().add(offset));
                    let zero = V::splat(T::default());
                    let mut tile = [[zero; 4]; ROWS];
                    for &start in &self.vectors.starts {
                        let mut band = [zero; ROWS];
                        for (row, factor) in band.iter_mut().enumerate() {
                            *factor = V::load(rows.add(row * self.pitch + start));
                        }
                        for (term, values) in terms.iter().enumerate() {
                            let value = V::load(values.add(start));
                            for (sums, &factor) in tile.iter_mut().zip(&band) {
                                sums[term] = sums[term].plus_product(factor, value);
                            }
                        }
                    }
                    let corner = self.sums.as_mut_ptr().add(first * self.offsets.len() + quad);
                    for (row, &sums) in tile.iter().enumerate() {
                        let cell = corner.add(row * self.offsets.len());
                        *cell = (*cell).plus(V::totals(sums));
                    }
                }
            }
            first += ROWS;
        }
        first
    }
}

/// The length of a patch that holds `positions` values from each offset on.
fn reach(offsets: &[usize], positions: usize) -> usize {
    offsets.iter().max().map_or(0, |last| last + positions)
}
