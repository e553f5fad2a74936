//! Convolution through the legacy calls: every algorithm in every math type.

use super::api::Api;
use super::bias;
use super::descriptors::{Descriptor, Handle, Scalar, data_type, ints, queried};
use crate::backends::native::cuda::Stage;
use crate::case::Case;
use crate::ops::conv::{Conv, Direction, Geometry, Product};
use crate::tensor::{Dtype, Layout};
use crate::worker::{Attempt, Failure, Mode};

pub const CROSS_CORRELATION: i32 = 1;

/// The math types in the order of cuDNN's numbers: the suffix of a mode, and cuDNN's name.
pub const MATH: [(&str, &str); 4] = [
    ("", "DEFAULT_MATH"),
    ("+tensor-op", "TENSOR_OP_MATH"),
    ("+conversion", "TENSOR_OP_MATH_ALLOW_CONVERSION"),
    ("+fma", "FMA_MATH"),
];
/// The suffix of a mode that adds in f16.
pub const HALF: &str = "+half";

/// The algorithms in the order of cuDNN's numbers, which differ by direction.
fn algorithms(direction: Direction) -> &'static [&'static str] {
    match direction {
        Direction::Forward => &[
            "implicit-gemm",
            "implicit-precomp-gemm",
            "gemm",
            "direct",
            "fft",
            "fft-tiling",
            "winograd",
            "winograd-nonfused",
        ],
        Direction::Data => {
            &["algo-0", "algo-1", "fft", "fft-tiling", "winograd", "winograd-nonfused"]
        }
        Direction::Filter => {
            &["algo-0", "algo-1", "fft", "algo-3", "winograd", "winograd-nonfused", "fft-tiling"]
        }
    }
}

struct Choice {
    mode: Mode,
    algorithm: i32,
    math: i32,
    compute: Dtype,
}

fn choices(handle: Handle, direction: Direction, dtype: Dtype) -> Vec<Choice> {
    let tf32_is_off = std::env::var("NVIDIA_TF32_OVERRIDE").is_ok_and(|value| value == "0");
    let computes = [(dtype.accumulator(), ""), (Dtype::F16, HALF)];
    let mut choices = Vec::new();
    for &(compute, half) in &computes[..if dtype == Dtype::F16 { 2 } else { 1 }] {
        for (algorithm, name) in (0..).zip(algorithms(direction)) {
            for (math, (suffix, _)) in (0..).zip(MATH) {
                let arithmetic = handle.tensor_cores.for_math(dtype, suffix, tf32_is_off);
                let mode = Mode { arithmetic, ..Mode::new(format!("cudnn/{name}{suffix}{half}")) };
                choices.push(Choice { mode, algorithm, math, compute });
            }
        }
    }
    choices
}

/// All of them. Most that the library does not support it refuses a workspace, which spares a run.
pub fn modes(
    handle: Handle,
    problem: &Conv,
    product: Product,
    case: &Case,
    is_asked_ahead: &dyn Fn(&str) -> bool,
) -> Vec<Mode> {
    let mode = |choice: Choice| {
        let ask = || Call::new(handle, problem, product, &choice, case);
        match is_asked_ahead(&choice.mode.name).then(ask) {
            Some(Err(Failure::Unsupported(reason))) => {
                Mode { refusal: Some(reason), ..choice.mode }
            }
            _ => choice.mode,
        }
    };
    choices(handle, product.direction, case.dtype).into_iter().map(mode).collect()
}

/// The spatial sizes that cuDNN is given. It has no 1-D convolution, so that is 2-D with H = 1.
pub fn spatial<'g>(geometry: &Geometry, sizes: &'g [usize; 3]) -> &'g [usize] {
    &sizes[3 - geometry.rank.max(2)..]
}

/// The dimensions of X, W and Y.
pub fn dims(g: &Geometry) -> [Vec<usize>; 3] {
    [(g.n, g.c, &g.input), (g.k, g.c / g.groups, &g.kernel), (g.n, g.k, &g.output)]
        .map(|(first, second, sizes)| [&[first, second], spatial(g, sizes)].concat())
}

/// What one algorithm is called with, besides the tensors' addresses.
struct Call {
    /// Of X, W, Y and the convolution.
    descriptors: [Descriptor; 4],
    workspace_bytes: usize,
}

impl Call {
    fn new(
        Handle { api, raw: h, .. }: Handle,
        problem: &Conv,
        product: Product,
        choice: &Choice,
        case: &Case,
    ) -> Attempt<Self> {
        let geometry = problem.geometry();
        let conv = convolution(api, &geometry, choice)?;
        let ([x_dims, w_dims, y_dims], algorithm) = (dims(&geometry), choice.algorithm);
        let tensor = |name, dims| Descriptor::of(api, case, name, dims);
        let w_layout = case.slot_named(product.w).map_or(case.placement.layout, |w| w.layout);
        let descriptors = [
            tensor(product.x, &x_dims)?,
            filter(api, case.dtype, &w_dims, w_layout)?,
            tensor(product.y, &y_dims)?,
            conv,
        ];
        let [xd, wd, yd, c] = descriptors.each_ref().map(|d| d.raw);
        // SAFETY: the descriptors are live.
        let workspace_bytes = queried(|n| unsafe {
            match product.direction {
                Direction::Forward => {
                    api.cudnnGetConvolutionForwardWorkspaceSize(h, xd, wd, c, yd, algorithm, n)
                }
                Direction::Data => {
                    api.cudnnGetConvolutionBackwardDataWorkspaceSize(h, wd, yd, c, xd, algorithm, n)
                }
                Direction::Filter => api
                    .cudnnGetConvolutionBackwardFilterWorkspaceSize(h, xd, yd, c, wd, algorithm, n),
            }
        })?;
        Ok(Self { descriptors, workspace_bytes })
    }
}

pub fn run(handle: Handle, problem: &Conv, product: Product, name: &str, stage: &Stage) -> Attempt {
    let (Handle { api, raw: h, .. }, case) = (handle, stage.case);
    let choice = choices(handle, product.direction, case.dtype)
        .into_iter()
        .find(|choice| choice.mode.name == name);
    let choice = choice.ok_or_else(|| Failure::Unsupported("there is no such algorithm".into()))?;
    let call = Call::new(handle, problem, product, &choice, case)?;
    let [xd, wd, yd, c] = call.descriptors.each_ref().map(|d| d.raw);
    let (algorithm, bytes) = (choice.algorithm, call.workspace_bytes);
    let (work, [x, w, y]) =
        (stage.workspace(bytes)?, stage.addresses([product.x, product.w, product.y])?);
    let factors = Scalar::pair(case.blend, case.dtype);
    let [a, b] = factors.each_ref().map(Scalar::pointer);
    // SAFETY: the buffers have the descriptors' sizes, and the factors outlive the call.
    stage.timed(|| unsafe {
        match product.direction {
            Direction::Forward => {
                api.cudnnConvolutionForward(h, a, xd, x, wd, w, c, algorithm, work, bytes, b, yd, y)
            }
            Direction::Data => api.cudnnConvolutionBackwardData(
                h, a, wd, w, yd, y, c, algorithm, work, bytes, b, xd, x,
            ),
            Direction::Filter => api.cudnnConvolutionBackwardFilter(
                h, a, xd, x, yd, y, c, algorithm, work, bytes, b, wd, w,
            ),
        }
    })?;
    bias::apply(handle, problem, name, stage)
}

fn filter(api: &'static Api, dtype: Dtype, dims: &[usize], layout: Layout) -> Attempt<Descriptor> {
    let (dims, format) = (ints(dims)?, i32::from(layout == Layout::Nhwc));
    // SAFETY: the first two calls are a pair, and the array has the stated length.
    unsafe {
        let filter = Descriptor::new(
            api,
            |new| api.cudnnCreateFilterDescriptor(new),
            Api::cudnnDestroyFilterDescriptor,
        )?;
        api.cudnnSetFilterNdDescriptor(
            filter.raw,
            data_type(dtype),
            format,
            dims.len() as i32,
            dims.as_ptr(),
        )?;
        Ok(filter)
    }
}

fn convolution(api: &'static Api, g: &Geometry, choice: &Choice) -> Attempt<Descriptor> {
    if g.padding != g.padding_end {
        return Err(Failure::Unsupported("the legacy calls pad both sides alike".into()));
    }
    let list = |sizes| ints(spatial(g, sizes));
    let (padding, stride, dilation) = (list(&g.padding)?, list(&g.stride)?, list(&g.dilation)?);
    let (rank, compute) = (padding.len() as i32, data_type(choice.compute));
    // SAFETY: the first two calls are a pair, and the arrays have the stated length.
    unsafe {
        let conv = Descriptor::new(
            api,
            |new| api.cudnnCreateConvolutionDescriptor(new),
            Api::cudnnDestroyConvolutionDescriptor,
        )?;
        api.cudnnSetConvolutionNdDescriptor(
            conv.raw,
            rank,
            padding.as_ptr(),
            stride.as_ptr(),
            dilation.as_ptr(),
            CROSS_CORRELATION,
            compute,
        )?;
        api.cudnnSetConvolutionGroupCount(conv.raw, g.groups as i32)?;
        api.cudnnSetConvolutionMathType(conv.raw, choice.math)?;
        Ok(conv)
    }
}
