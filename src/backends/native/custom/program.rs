//! The kernels' sources, their compiled variants, and launches that are prepared ahead of timing.

use std::collections::HashMap;

use crate::backends::native::cuda::{Arg, Gpu, Kernel, Launch, Stage};
use crate::backends::native::nvrtc::Nvrtc;
use crate::judge::Blend;
use crate::tensor::Dtype;
use crate::worker::{Attempt, Failure};

/// A file of `kernels/`, under its own name in the compiler's messages.
macro_rules! kernel_file {
    ($name:literal) => {
        concat!(
            "\n#line 1 \"",
            $name,
            "\"\n",
            include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/", $name))
        )
    };
}
pub(super) use kernel_file;

/// Bytes of a vectorised load.
const VECTOR_BYTES: usize = 16;

/// One variant of one kernel.
#[derive(Clone, Debug)]
pub struct Program {
    pub entry: &'static str,
    pub files: &'static [&'static str],
    pub dtype: Dtype,
    /// Elements in one load.
    pub vector: usize,
    /// The most threads in a block.
    pub threads: usize,
    pub defines: Vec<(&'static str, usize)>,
}

impl Program {
    pub fn header(&self) -> String {
        let dtype = self.dtype.name().to_uppercase();
        let flags = format!("#define BNAUDIT_{dtype}\n#define ENTRY_{}\n", self.entry);
        let numbers = [("V", self.vector), ("THREADS", self.threads)];
        let numbers = numbers.iter().chain(&self.defines);
        numbers.fold(flags, |header, (name, value)| header + &format!("#define {name} {value}\n"))
    }

    pub fn source(&self) -> String {
        let common = concat!(kernel_file!("storage.cuh"), kernel_file!("common.cuh"));
        self.header() + common + &self.files.concat()
    }
}

/// The lengths that `vector_length` gives.
pub fn vector_lengths(dtype: Dtype) -> [usize; 2] {
    [1, VECTOR_BYTES / dtype.size()]
}

/// Elements in one load: a whole vector if every run of `run` elements starts aligned.
pub fn vector_length(stage: &Stage, run: usize) -> usize {
    let [single, full] = vector_lengths(stage.case.dtype);
    let aligned = run.is_multiple_of(full) && stage.case.placement.offset.is_multiple_of(full);
    if aligned { full } else { single }
}

/// The kernels and GPUs that have been needed so far.
pub struct Library {
    nvrtc: Nvrtc,
    /// By the GPU's ordinal and the program's header.
    kernels: HashMap<(usize, String), Kernel>,
    /// Cubins, by the same key.
    images: HashMap<(usize, String), Vec<u8>>,
    /// What the latest run stopped for.
    wanted: Option<(Gpu, Program)>,
    gpus: HashMap<usize, Gpu>,
}

impl Library {
    pub fn new(nvrtc: Nvrtc) -> Self {
        let (kernels, images, gpus) = Default::default();
        Self { nvrtc, kernels, images, wanted: None, gpus }
    }

    /// `gpu` must be the bound one. A run keeps others from being timed, so it does not compile.
    pub fn kernel(&mut self, gpu: &Gpu, program: &Program) -> Attempt<Kernel> {
        let key = (gpu.ordinal(), program.header());
        if let Some(&kernel) = self.kernels.get(&key) {
            return Ok(kernel);
        }
        let Some(image) = self.images.get(&key) else {
            self.wanted = Some((gpu.clone(), program.clone()));
            return Err(Failure::Unprepared(format!("{} is not compiled", program.entry)));
        };
        let kernel = self.nvrtc.install(gpu, image)?.kernel(program.entry)?;
        self.kernels.insert(key, kernel);
        Ok(kernel)
    }

    /// Compiles the kernel that the latest run stopped for.
    pub fn compile_wanted(&mut self) -> Attempt {
        let Some((gpu, program)) = self.wanted.take() else { return Ok(()) };
        let failed = |log| format!("the custom kernel {} does not compile: {log}", program.entry);
        let image = self.nvrtc.compile_own(&program.source(), gpu.compute_capability()?);
        let image = image.map_err(failed).map_err(Failure::Broken)?;
        self.images.insert((gpu.ordinal(), program.header()), image);
        Ok(())
    }

    /// Another GPU than the audited one. Opening it may bind it.
    pub fn gpu(&mut self, ordinal: usize) -> Attempt<Gpu> {
        if let Some(gpu) = self.gpus.get(&ordinal) {
            return Ok(gpu.clone());
        }
        let gpu = Gpu::open(ordinal)?;
        self.gpus.insert(ordinal, gpu.clone());
        Ok(gpu)
    }
}

/// The fields of a kernel's `Args`, in order.
#[derive(Clone, Debug, Default)]
pub struct Args(Vec<i64>);

impl Args {
    pub fn sizes(self, sizes: impl IntoIterator<Item = usize>) -> Self {
        self.signed(sizes.into_iter().map(|size| size as i64))
    }

    pub fn signed(mut self, values: impl IntoIterator<Item = i64>) -> Self {
        self.0.extend(values);
        self
    }

    /// Addresses, or other unsigned values.
    pub fn words(self, words: impl IntoIterator<Item = u64>) -> Self {
        self.signed(words.into_iter().map(u64::cast_signed))
    }

    pub fn reals(self, reals: impl IntoIterator<Item = f64>) -> Self {
        self.words(reals.into_iter().map(f64::to_bits))
    }

    pub fn blend(self, blend: Blend) -> Self {
        self.reals([blend.alpha, blend.beta])
    }
}

/// A launch with all its parameters.
#[derive(Clone)]
pub struct Step {
    kernel: Kernel,
    pub launch: Launch,
    args: Args,
}

impl Step {
    pub fn new(kernel: Kernel, blocks: usize, threads: usize, args: Args) -> Attempt<Self> {
        let blocks = i32::try_from(blocks).map_err(|_| {
            Failure::Unsupported(format!("needs {blocks} blocks, more than a grid holds"))
        })?;
        let launch = Launch::new([blocks as u32, 1, 1], [threads as u32, 1, 1]);
        Ok(Self { kernel, launch, args })
    }
}

pub fn queue(gpu: &Gpu, steps: &[Step]) -> Attempt {
    steps.iter().try_for_each(|step| {
        // SAFETY: each kernel of `kernels/*.cu` takes one `Args` struct, whose fields the step's
        // maker lists in order. The addresses in it are of device memory.
        unsafe { gpu.launch(step.kernel, step.launch, &[Arg::Struct(&step.args.0)]) }
    })
}

#[cfg(test)]
mod tests {
    use rayon::prelude::*;

    use super::super::{batchnorm, conv, dropout, softmax};
    use super::*;

    /// Compute capability 7.5 has no bf16 conversion, so it takes another path.
    #[test]
    #[ignore = "needs NVIDIA's wheels"]
    fn wheels_compile_every_custom_kernel() {
        let nvrtc = Nvrtc::from_wheels();
        let variants = [batchnorm::variants, conv::variants, dropout::variants, softmax::variants];
        let all = |dtype| variants.iter().flat_map(|of_op| of_op(dtype)).collect::<Vec<_>>();
        for (programs, capability) in [
            (all(Dtype::F32), (8, 0)),
            (all(Dtype::F16), (9, 0)),
            (all(Dtype::Bf16), (9, 0)),
            (dropout::variants(Dtype::Bf16), (7, 5)),
        ] {
            programs.par_iter().for_each(|program| {
                let cubin = nvrtc.compile_own(&program.source(), capability);
                let cubin = cubin.unwrap_or_else(|log| panic!("{}{log}", program.header()));
                assert!(memchr::memmem::find(&cubin, program.entry.as_bytes()).is_some());
            });
        }
    }
}
