//! A remedy in words, and as a line to paste.

use crate::judge::Arithmetic;
use crate::report::remedy::{Change, Remedy};
use crate::report::{Environment, ModeResult};
use crate::text::{count, thousands, time_ratio};

const NO_AUTOTUNING: &str = "torch.backends.cudnn.benchmark = False";
const BLOCK_ENGINES: &str = "bnaudit errata report.json --out errata.json && export CUDNN_ERRATA_JSON_FILE=$PWD/errata.json";

/// What follows advice that is itself at fault on some cases.
pub fn beware(cases: usize) -> String {
    match cases {
        0 => String::new(),
        _ => format!(". Beware: it is destroying on {}", count(cases, "other case")),
    }
}

impl Remedy<'_> {
    /// `use cudnn/spatial`.
    pub fn action(&self) -> String {
        let to = self.example.1;
        match self.change {
            Change::NoAutotuning => "turn autotuning off".into(),
            Change::ChannelsLast => "use channels-last".into(),
            Change::ChannelsFirst => "leave channels-last".into(),
            Change::F32Parameters => "keep the parameters in f32".into(),
            Change::Packed => "copy the sliced inputs".into(),
            Change::F32Sums => "add in f32".into(),
            Change::DefaultPick if to.is_engine() => "use the default engine".into(),
            Change::Mode(_) | Change::DefaultPick | Change::Compile => format!("use {}", to.mode),
            Change::OtherEngine => "block the engine".into(),
            Change::F32 => "compute this op in f32".into(),
        }
    }

    /// The action, with the evidence that it works. `cases` is the number that it should cure.
    pub fn sentence(&self, cases: usize) -> String {
        let (from, to) = self.example;
        let mut evidence = match (self.cured, cases) {
            (1, 1) => "ok on this case".into(),
            (2, 2) => "ok on both cases".into(),
            (n, all) if n == all => format!("ok on all {} cases", thousands(all)),
            (n, all) => format!("shown ok on only {} of the {}", thousands(n), count(all, "case")),
        };
        if to.arithmetic == Arithmetic::Tf32 && from.arithmetic != Arithmetic::Tf32 {
            evidence += ", in TF32";
        }
        // An autotuner picks the faulty mode only where that is the fastest.
        let is_timed = |&time: &f64| time > 0.0 && self.change != Change::NoAutotuning;
        let times = to.time_us.zip(from.time_us.filter(is_timed));
        evidence
            .extend(times.map(|(after, before)| format!("; time {}", time_ratio(after / before))));
        format!("Fix: {} ({evidence}){}.", self.action(), beware(self.own_faults))
    }

    pub fn paste(&self, environment: &Environment) -> Option<String> {
        let (from, to) = self.example;
        let is_3d = to.field("shape").is_some_and(|shape| shape.split('x').count() == 5);
        let last = format!("memory_format=torch.channels_last{}", if is_3d { "_3d" } else { "" });
        Some(match self.change {
            // A log of cuDNN's calls does not say which framework made them.
            Change::NoAutotuning
                if environment.job.as_ref().is_some_and(|job| job.torch.is_empty()) =>
            {
                format!("{NO_AUTOTUNING}  # if the job is PyTorch's")
            }
            Change::NoAutotuning => NO_AUTOTUNING.into(),
            // The layer's input has the layout already, so its incoming gradient is at fault.
            Change::ChannelsLast if from.field("layout") == Some("nhwc") => {
                format!("y.register_hook(lambda dy: dy.contiguous({last}))")
            }
            Change::ChannelsLast => format!("model.to({last})"),
            Change::ChannelsFirst => "model.to(memory_format=torch.contiguous_format)".into(),
            Change::F32Parameters => "layer.float()".into(),
            Change::Packed => "inputs = [x.contiguous() for x in inputs]".into(),
            Change::F32Sums => "computeType = CUDNN_DATA_FLOAT;".into(),
            Change::OtherEngine => BLOCK_ENGINES.into(),
            Change::F32 => {
                "with torch.autocast(x.device.type, enabled=False): y = layer.float()(x.float())"
                    .into()
            }
            _ if to.backend() == "torch" => in_pytorch(from, to, environment)?,
            _ => in_cudnn(to)?,
        })
    }
}

fn in_pytorch(from: &ModeResult, to: &ModeResult, environment: &Environment) -> Option<String> {
    let kernel = |name| {
        format!("with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.{name}):")
    };
    let library = if environment.device == "host" { "mkldnn" } else { "cudnn" };
    let is_attention = to.op == "attention";
    Some(match (from.mode.as_str(), to.mode.strip_prefix("torch/")?) {
        (_, "sdpa-cudnn") => kernel("CUDNN_ATTENTION"),
        (_, "sdpa-flash") => kernel("FLASH_ATTENTION"),
        (_, "sdpa-efficient") => kernel("EFFICIENT_ATTENTION"),
        (_, "sdpa-math") => kernel("MATH"),
        (_, "native") if is_attention => "torch.backends.cuda.enable_cudnn_sdp(False)".into(),
        (_, "native") => format!("torch.backends.{library}.enabled = False"),
        (_, "deterministic") => "torch.use_deterministic_algorithms(True)".into(),
        (_, "compile") => "layer = torch.compile(layer)".into(),
        ("torch/compile", "eager") => "layer = torch.compiler.disable(layer)".into(),
        ("torch/deterministic", "eager") => "torch.use_deterministic_algorithms(False)".into(),
        ("torch/benchmark", "eager") => NO_AUTOTUNING.into(),
        ("torch/native", "eager") if is_attention => {
            "torch.backends.cuda.enable_cudnn_sdp(True)".into()
        }
        ("torch/native", "eager") => format!("torch.backends.{library}.enabled = True"),
        ("torch/unfused", "eager") => {
            "y = torch.nn.functional.scaled_dot_product_attention(q, k, v)".into()
        }
        _ => return None,
    })
}

/// For a program that calls cuDNN itself.
fn in_cudnn(to: &ModeResult) -> Option<String> {
    let name = to.base_mode().strip_prefix("cudnn/")?;
    let direction = match to.pass.as_str() {
        "backward-data" => "BWD_DATA",
        "backward-filter" => "BWD_FILTER",
        _ => "FWD",
    };
    Some(match name.trim_end_matches("-ex") {
        "spatial" => "mode = CUDNN_BATCHNORM_SPATIAL;".into(),
        "persistent" => "mode = CUDNN_BATCHNORM_SPATIAL_PERSISTENT;".into(),
        "accurate" => "algo = CUDNN_SOFTMAX_ACCURATE;".into(),
        // A report may come from anywhere, so only a plain name becomes code.
        algorithm
            if to.is_tunable()
                && !to.is_engine()
                && algorithm.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') =>
        {
            let algorithm = algorithm.trim_start_matches("algo-").replace('-', "_").to_uppercase();
            let math = match to.mode.split('+').nth(1) {
                Some("fma") => "FMA_MATH",
                Some("tensor-op") => "TENSOR_OP_MATH",
                Some("conversion") => "TENSOR_OP_MATH_ALLOW_CONVERSION",
                _ => "DEFAULT_MATH",
            };
            format!(
                "algo = CUDNN_CONVOLUTION_{direction}_ALGO_{algorithm}; mathType = CUDNN_{math};"
            )
        }
        _ => return None,
    })
}
