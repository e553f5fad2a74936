//! Seeded randomness for the property tests.

use crate::case::{Case, FAMILIES};
use crate::tensor::{Stream, dims_text};

pub struct Dice {
    stream: Stream,
    rolls: usize,
}

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self { stream: Stream::new(seed, "dice"), rolls: 0 }
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.rolls += 1;
        (self.stream.bits(self.rolls) % bound as u64) as usize
    }

    pub fn between(&mut self, least: usize, most: usize) -> usize {
        least + self.below(most - least + 1)
    }

    pub fn pick<T: Copy>(&mut self, from: &[T]) -> T {
        from[self.below(from.len())]
    }

    fn sizes(&mut self, count: usize, least: usize, most: usize) -> String {
        dims_text(&(0..count).map(|_| self.between(least, most)).collect::<Vec<_>>())
    }

    /// A copy with a few bytes changed, inserted or removed.
    pub fn mutate(&mut self, original: &[u8]) -> Vec<u8> {
        const WORDS: [&str; 12] =
            ["0", "-1", "nan", "1e999", "18446744073709551615", "[", "]", "\"", "%", ",", "=", "é"];
        let mut bytes = original.to_vec();
        for _ in 0..self.between(1, 3) {
            let at = self.below(bytes.len().max(1)).min(bytes.len());
            let end = bytes.len().min(at + self.below(4));
            let new = match self.below(4) {
                0 => vec![self.below(256) as u8],
                1 => vec![b'0' + self.below(10) as u8],
                2 => self.pick(&WORDS).into(),
                _ => Vec::new(),
            };
            bytes.splice(at..end, new);
        }
        bytes
    }

    /// A small problem of this op, as the start of a case id.
    pub fn problem(&mut self, op: &str) -> String {
        let flag = self.below(4) == 0;
        match op {
            "batchnorm" => {
                let (batch, rank) = (self.pick(&[1, 2, 3, 8, 33]), self.between(1, 4));
                let (sizes, eps) = (self.sizes(rank, 1, 9), self.pick(&[1e-5, 1e-3]));
                let (momentum, steps) = (self.pick(&[0.01, 0.1, 1.0]), self.between(1, 300));
                format!(
                    "op={op},shape={batch}x{sizes},per_activation={flag},eps={eps},momentum={momentum},steps={steps}"
                )
            }
            "conv" => {
                let (rank, groups) = (self.between(1, 3), self.between(1, 3));
                let (c, k) = (self.between(1, 5), self.between(1, 5));
                let (first, second) = if flag { (c * groups, k) } else { (k * groups, c) };
                format!(
                    "op={op},shape={}x{}x{},filter={first}x{second}x{},groups={groups},stride={},\
                     padding={},padding_end={},dilation={},bias={},transposed={flag}",
                    self.between(1, 4),
                    c * groups,
                    self.sizes(rank, 5, 20 / rank),
                    self.sizes(rank, 1, 3),
                    self.sizes(rank, 1, 2),
                    self.sizes(rank, 0, 2),
                    self.sizes(rank, 0, 2),
                    self.sizes(rank, 1, 2),
                    self.below(2),
                )
            }
            "softmax" => {
                let (rank, width) = (self.between(1, 3), self.pick(&[1, 2, 7, 33, 300]));
                let (sizes, axis) = (self.sizes(rank, 1, 5), self.below(rank + 1));
                format!("op={op},shape={sizes}x{width},axis={axis},log={}", self.below(2))
            }
            _ => {
                let (sizes, p) = (self.sizes(3, 1, 16), self.pick(&[0.0, 0.1, 0.5, 0.9, 1.0]));
                let axes = if flag { self.sizes(2, 0, 2) } else { String::new() };
                format!("op={op},shape={sizes},p={p},axes={axes},always={}", self.below(2))
            }
        }
    }

    /// A small case of any op, pass, dtype and input family.
    pub fn case(&mut self) -> Case {
        let op = self.pick(&["batchnorm", "conv", "softmax", "dropout"]);
        let problem = self.problem(op);
        let base: Case = problem.parse().unwrap();
        let pass = self.pick(&[base.op().standard_passes(), base.op().extra_passes()].concat());
        let family =
            FAMILIES.iter().filter(|family| op == "softmax" || !family.name.contains("masked"));
        let id = format!(
            "{problem},pass={pass},dtype={},layout={},inputs={},seed={}",
            self.pick(&["f32", "f16", "bf16", "f64"]),
            self.pick(&["nchw", "nhwc"]),
            self.pick(&family.map(|family| family.name).collect::<Vec<_>>()),
            self.below(1 << 30),
        );
        let blended = format!("{id},alpha=-0.75,beta=0.3").parse();
        blended.ok().filter(|_| self.below(6) == 0).unwrap_or_else(|| id.parse().unwrap())
    }
}
