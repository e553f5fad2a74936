use super::{Document, Format, terminal};
use crate::diff::{self, Diff, Kind};
use crate::errata::Blocklist;
use crate::judge::{Number, OutputResult};
use crate::policy::Policy;
use crate::report::{ModeResult, Report, Threshold};
use crate::testing::Dice;
use crate::text;

#[test]
fn a_damaged_report_is_refused_or_works_everywhere() {
    let source = std::fs::read_to_string("tests/data/reports/schema-1.json").unwrap();
    let original = Report::parse(&source).unwrap();
    let compact = serde_json::to_vec(&original).unwrap();
    let policy = Policy::new(Threshold::default(), Vec::new());
    let (mut dice, mut accepted) = (Dice::new(1), 0);
    for _ in 0..1000 {
        let damaged = text::utf8(dice.mutate(&compact));
        let Ok(report) = damaged.and_then(|source| Report::parse(&source)) else { continue };
        accepted += 1;
        assert_eq!(Report::parse(&serde_json::to_string(&report).unwrap()).unwrap(), report);
        let same = Diff::new(&report, &report, &policy, diff::DEFAULT_FACTOR);
        assert!(same.changes.iter().all(|change| change.kind == Kind::StillFlagged));

        let changed = Diff::new(&original, &report, &policy, diff::DEFAULT_FACTOR);
        for name in ["a.csv", "a.md", "a.xml", "a.html"] {
            let format = Format::of(name.as_ref()).unwrap();
            report.render(format).and(changed.render(format)).unwrap();
        }
        let blocklist = Blocklist::new(&report, ModeResult::is_finding, 0..1);
        let advice = terminal::errata(&blocklist, &report, ModeResult::is_finding);
        for shown in
            [terminal::report(&report, &policy, false), terminal::diff(&changed, false), advice]
        {
            assert!(shown.chars().all(|c| c == '\n' || !c.is_control()));
        }
    }
    assert!(accepted > 50, "only {accepted} damaged reports were still readable");
}

/// A captured job's batchnorm, with a verdict for each ending of a case id.
fn summary_of_job(cases: &[(&str, &str)]) -> String {
    let result = |(ending, verdict): &(&str, &str)| {
        let error = if *verdict == "ok" { 1e-7 } else { 4e-3 };
        let output = OutputResult {
            name: "dgamma".into(),
            verdict: serde_json::from_value((*verdict).into()).unwrap(),
            relative_error: Number(error),
            ..OutputResult::default()
        };
        ModeResult {
            case: format!("op=batchnorm,shape=4x3x5x5,pass=backward,dtype=bf16,layout={ending}"),
            name: Some("bn1, bn2".into()),
            op: "batchnorm".into(),
            pass: "backward".into(),
            mode: "torch/eager".into(),
            used: ending.starts_with("nchw"),
            verdict: output.verdict,
            outputs: vec![output],
            ..ModeResult::default()
        }
    };
    let mut report = Report::load("tests/data/reports/schema-1.json".as_ref()).unwrap();
    report.results = cases.iter().map(result).collect();
    let page = report.render(Format::of("a.md".as_ref()).unwrap()).unwrap();
    String::from_utf8(page).unwrap().replace('\\', "")
}

#[test]
fn a_fault_at_the_job_s_scales_is_one_finding_whose_remedy_was_audited() {
    let summary = |twin, harsh| {
        summary_of_job(&[
            ("nchw,inputs=job-scale,dy.std=1e-4", "degraded"),
            ("nhwc,inputs=job-scale,dy.std=1e-4", twin),
            ("nchw,inputs=spike", harsh),
        ])
    };
    let cured = summary("ok", "degraded");
    assert!(cured.contains("At your scales") && !cured.contains("If your values drift"), "{cured}");
    assert!(cured.contains("1.0e-7): model.to(memory_format=torch.channels_last)"), "{cured}");
    assert!(!summary("degraded", "degraded").contains("channels_last"));
    assert!(summary("ok", "destroying").contains("If your values drift"));
}

#[test]
fn a_fault_on_harsher_inputs_says_how_far_away_it_is() {
    let summary = summary_of_job(&[
        ("nchw,inputs=job-scale,dy.std=1e-4", "ok"),
        ("nchw,dy.std=1e-6", "degraded"),
        ("nchw,inputs=tiny-gradients", "destroying"),
    ]);
    assert!(summary.contains("first degraded at dy 100× smaller than yours"), "{summary}");
    assert!(summary.contains("Your scales: 1 ok") && !summary.contains("At your scales"));
}
