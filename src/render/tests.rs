use super::{Document, Format, terminal};
use crate::diff::{self, Diff, Kind};
use crate::errata::Blocklist;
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
    console::set_colors_enabled(false);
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
