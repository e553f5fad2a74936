//! The whole reader on real records, changed in the ways that logs get changed.

use std::io::{Read, Write};

use super::job::Job;
use super::{Config, Format, log};
use crate::case::Case;
use crate::tensor::Stream;

/// One call of each legacy function, as cuDNN 8.9.7 logs it.
const LEGACY: &str = include_str!("../../tests/data/logs/cudnn8-legacy-calls.log");

fn records(log: &str) -> Vec<String> {
    log.split("I! ").skip(1).map(|record| format!("I! {record}")).collect()
}

fn legacy(function: &str) -> String {
    records(LEGACY).into_iter().find(|record| record.contains(&format!("{function}()"))).unwrap()
}

/// The first plan that ResNet-18 executed, its nested record and its status.
fn plan() -> [String; 3] {
    let packed = include_bytes!("../../tests/data/logs/pytorch-resnet18-f16-nhwc.log.xz");
    let mut text = String::new();
    lzma_rust2::XzReader::new(&packed[..], true).take(4 << 20).read_to_string(&mut text).unwrap();
    let mut found = records(&text).into_iter().filter(|r| r.contains("cudnnBackendExecute"));
    [(); 3].map(|()| found.next().unwrap())
}

fn job(log: impl AsRef<[u8]>) -> Job {
    let mut job = Job::default();
    let _ = log::read(&mut job, 0, log.as_ref());
    job
}

/// Each block as its case id and modes, then each call that is listed.
fn outcome(log: impl AsRef<[u8]>) -> Vec<String> {
    let job = job(log);
    let blocks = job.blocks().into_iter().map(|b| format!("{} {:?}", b.case, b.choice.used));
    let listed = job.approximated.0.iter().chain(&job.not_audited.0);
    blocks.chain(listed.map(|(reason, count)| format!("{count} {reason}"))).collect()
}

#[test]
fn every_legacy_call_becomes_a_case_or_is_listed() {
    let place = "dtype=f32,layout=nchw";
    let conv = "op=conv,shape=8x16x14x14,filter=32x16x3x3,padding=1x1";
    let batchnorm = "op=batchnorm,shape=8x16x14x14,eps=0.001";
    let block = |problem: &str, pass, mode| {
        format!("{problem},pass={pass},{place} {{\"cudnn/{mode}\": 1}}")
    };
    let expected = [
        block("op=softmax,shape=8x16x14x14,axis=1", "forward", "accurate"),
        block("op=softmax,shape=8x3136,log=true", "backward", "log"),
        block("op=dropout,shape=8x16x14x14,p=0", "forward", "dropout"),
        block("op=dropout,shape=8x16x14x14,p=0", "backward", "dropout"),
        block(batchnorm, "eval-forward", "spatial"),
        block(batchnorm, "forward", "persistent"),
        block(batchnorm, "backward", "persistent"),
        block(conv, "forward", "winograd"),
        block(conv, "backward-data", "algo-1"),
        block(conv, "backward-filter", "algo-3"),
        "1 cudnnConvolutionBackwardBias: not an audited op".into(),
    ];
    assert_eq!(outcome(LEGACY), expected);
}

#[test]
fn the_way_a_log_was_saved_changes_nothing() {
    let each_line = |change: &dyn Fn(usize, &str) -> String| -> Vec<u8> {
        LEGACY.lines().enumerate().flat_map(|(i, line)| change(i, line).into_bytes()).collect()
    };
    let marked = format!("\u{feff}{}", LEGACY.replace('\n', "\r\n"));
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(LEGACY.as_bytes()).unwrap();
    let manual = LEGACY.replace("I! CuDNN (v8907) function", "Function").replace("i! ", "");
    let variants = [
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.into_bytes(),
        gzip.finish().unwrap(),
        LEGACY.replace('\n', "\r").into_bytes(),
        manual.replace('\n', "\r\n").into_bytes(),
        manual.replace("Process=", "Process: ").into_bytes(),
        each_line(&|i, line| format!("{}{line} \t\n", " ".repeat(i % 3))),
        each_line(&|i, line| format!("2026-01-01T10:00:00.{i}Z [größe-0]: {line}\n")),
        each_line(&|i, line| format!("{line}\nstep {i}: loss: 0.5; Processing!\n")),
        each_line(&|i, line| format!("\r{i}%|██ | 3it/s{line}\n")),
    ];
    for (number, variant) in variants.iter().enumerate() {
        assert_eq!(outcome(variant), outcome(LEGACY), "variant {number}");
    }
}

#[test]
fn processes_that_mix_their_lines_are_kept_apart() {
    let (first, second) = (legacy("ConvolutionForward"), legacy("ConvolutionBackwardData"));
    let second = second.replace("Process=", "Process=1");
    let pairs = first.lines().zip(second.lines()).enumerate();
    let mixed: String =
        pairs.map(|(i, (a, b))| format!("10:00:{i} [0] {a}\n10:00:{i} [1] {b}\n")).collect();
    let expected = outcome(first.clone() + &second);
    assert_eq!((outcome(mixed), expected.len()), (expected.clone(), 2));

    let (head, tail) = first.split_at(first.find("i!     algo").unwrap());
    assert_eq!(outcome(format!("{head}{second}{tail}")), expected);
}

#[test]
fn a_call_that_is_cut_off_anywhere_is_whole_or_listed() {
    let record = legacy("ConvolutionForward");
    let whole = outcome(&record);
    let cut = ["1 cudnnConvolutionForward: the record is cut off".to_owned()];
    for end in record.find('\n').unwrap()..record.len() {
        let found = outcome(&record[..end]);
        assert!(found == whole || found == cut, "{end}: {found:?}");
    }
}

#[test]
fn failed_calls_are_not_use() {
    let [call, nested, status] = plan();
    let failure = status.replace("CUDNN_STATUS_SUCCESS (0)", "CUDNN_STATUS_NOT_SUPPORTED (3000)");
    assert_eq!(outcome(call + &nested + &failure), ["1 cudnnBackendExecute: the call failed"]);

    let call = legacy("SoftmaxForward");
    let footer = call.lines().find(|line| line.contains("Process=")).unwrap().replace("i!", "e!");
    let error = format!("E! CuDNN (v8907) function cudnnSoftmaxForward() called:\n{footer}\n");
    assert_eq!(outcome(call + &error), ["1 cudnnSoftmaxForward: the call failed"]);
}

#[test]
fn a_plan_without_its_graph_is_read_from_the_nested_record() {
    let [call, nested, status] = plan();
    let opaque = call.replace("opGraph:", "other:");
    assert_eq!(outcome(format!("{opaque}{nested}{status}")), outcome(call + &nested + &status));
    assert!(outcome(opaque + &status)[0].contains("graph is not in the log"));
}

#[test]
fn parameters_reach_the_case_and_differences_are_listed() {
    let [graph, ..] = plan();
    let (conv, backward) = (legacy("ConvolutionForward"), legacy("BatchNormalizationBackward"));
    let inference = legacy("BatchNormalizationForwardInference");
    let pad = "upperPadA: type=int; val=[3,3]";
    for (log, expected) in [
        (graph.replace(pad, &pad.replace("3,3", "2,2")), "padding=3x3,padding_end=2x2"),
        (graph.replace(pad, &pad.replace("3,3", "9,9")), "does not follow from the parameters"),
        (graph.replace("val=32;", "val=4;"), "layout=nhwc,offset=2"),
        (graph.replace("HALF (2)", "INT8 (3)"), "dtype int8"),
        (graph.replace("[147,1,21,3]", "[147,49,7,1]"), "mixed layouts"),
        (graph.replace("CONVOLUTION_FORWARD", "MATMUL"), "a graph of matmul"),
        (conv.replace("DEFAULT_MATH", "FMA_MATH"), "tf32=false {\"cudnn/winograd+fma\""),
        (conv.replace("DATA_FLOAT (0)", "DATA_HALF (2)"), "cudnn/winograd+half"),
        (conv.replace("val=0.000000", "val=-3.000000"), "beta=-3"),
        (conv.replace("[32,16,3,3]", "[32,4,3,3]"), "groups=4"),
        (conv.replace("CROSS_CORRELATION", "CONVOLUTION"), "flipped filter"),
        (inference + &backward, "eval-backward,dtype=f32,layout=nchw {\"cudnn/null-statistics\""),
    ] {
        let found = outcome(log).join("\n");
        assert!(found.contains(expected), "{expected} is not in {found}");
    }
}

#[test]
fn every_knob_reaches_the_mode_and_full_precision_is_no_tf32() {
    let graph = plan()[0].replace("HALF (2)", "FLOAT (0)");
    let line = graph.lines().find(|line| line.contains("knobDesc")).unwrap();
    let with = |knob: &str| {
        let indent = line.split("knobDesc").next().unwrap();
        let knobs = format!(
            "{indent}knobDesc: type=cudnnBackendDescriptor_t:\n\
             {indent}    CUDNN_KNOB_TYPE_{knob}: type=int; val=1;"
        );
        outcome(graph.replace(line, &knobs)).join("\n")
    };
    let full = with("FULL_PRECISION_MATH");
    assert!(full.contains("+k46=1") && full.contains("tf32=false"), "{full}");
    let unknown = with("NEXT_YEARS");
    assert!(unknown.contains("+k_next_years=1") && unknown.contains("cannot be run"), "{unknown}");
    assert!(!unknown.contains("tf32=false"), "{unknown}");
}

/// Each graph as cuDNN 9.19 logs it when it is built, in the place of a real plan's own.
fn norm_plans() -> Vec<String> {
    let [plan, ..] = plan();
    let line_of = |text: &str, name| text[..text.find(name).unwrap()].rfind('\n').unwrap();
    let (head, tail) =
        (&plan[..line_of(&plan, "operation:")], &plan[line_of(&plan, "engine_id:")..]);
    let spliced = |graph: &String| {
        let operation = &graph[line_of(graph, "operation:")..line_of(graph, "Time:")];
        [head, &operation.replace("i! ", &format!("i!{:13}", "")), tail].concat()
    };
    records(include_str!("../../tests/data/logs/cudnn9-norm-graphs.log"))
        .iter()
        .map(spliced)
        .collect()
}

#[test]
fn layer_rms_and_instance_norm_become_cases() {
    let plans = norm_plans();
    let cases: Vec<_> = job(plans.concat()).blocks().iter().map(|b| b.case.to_string()).collect();
    let expected = [
        ("layernorm,shape=64x768", "layout=nchw"),
        ("rmsnorm,shape=64x768", "parameter_dtype=same,layout=nchw"),
        ("groupnorm,shape=4x32x7x7,groups=32", "layout=nhwc"),
    ];
    let both = |(problem, rest)| {
        ["forward", "backward"].map(|pass| format!("op={problem},pass={pass},dtype=bf16,{rest}"))
    };
    assert_eq!(cases, expected.map(both).concat());
    for (log, expected) in [
        (plans[0].replace("fmode: type=int; val=1", "fmode: type=int; val=0"), "for inference"),
        (plans[0].replace(" mode: type=int; val=0", " mode: type=int; val=5"), "other than"),
        (plans[0].replace("biasDesc", "other"), "bias=false"),
        (plans[0].replace("[768,1,768,768]", "[800,1,768,768]"), "audited as packed"),
        (plans[0].replace("[64,1,1,1]", "[32,1,1,1]"), "does not follow from x"),
    ] {
        let found = outcome(log).join("\n");
        assert!(found.contains(expected), "{expected} is not in {found}");
    }
}

#[test]
fn a_cumulative_average_stays_one_case() {
    let call = legacy("BatchNormalizationForwardTraining");
    let steps = ["val=1;", "val=0.5;", "val=0.25;"].map(|factor| call.replace("val=0.1;", factor));
    let [block] = &outcome(steps.concat())[..] else { panic!("more than one block") };
    assert!(block.contains("momentum=0.25") && block.ends_with(": 3}"), "{block}");
}

#[test]
fn mutated_logs_never_panic_and_give_valid_configs() {
    let sound = (plan().concat() + LEGACY + &norm_plans()[0]).into_bytes();
    let words = ["0", "-1", "99999999999999999999", "4294967296", "nan", "\n", ",", "\"", "é", ":"];
    for seed in 0..2000 {
        let stream = Stream::new(seed, "log");
        let mut draws = (0..).map(|i| stream.bits(i) as usize);
        let mut below = |bound: usize| draws.next().unwrap() % bound;
        let mut log = sound.clone();
        for _ in 0..=below(30) {
            let at = below(log.len() - 200);
            let digit = at + log[at..].iter().position(u8::is_ascii_digit).unwrap_or(0);
            match below(4) {
                0 => log[at] = below(256) as u8,
                1 => drop(log.drain(at..at + below(200))),
                2 => drop(log.splice(at..at, sound[below(10_000)..][..below(500)].to_vec())),
                _ => drop(log.splice(digit..=digit, words[below(words.len())].bytes())),
            }
        }
        let job = job(log);
        for block in job.blocks() {
            assert_eq!(block.case.to_string().parse::<Case>(), Ok(block.case), "seed {seed}");
        }
        let config = Config::new(&job);
        let toml: serde_json::Value = toml::from_str(&config.render(Format::Toml)).unwrap();
        let json: serde_json::Value = serde_json::from_str(&config.render(Format::Json)).unwrap();
        assert_eq!(toml, json, "seed {seed}");
    }
}
