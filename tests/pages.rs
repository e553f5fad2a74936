//! The HTML pages, in headless Chromium.

mod browser;
mod common;
mod sample;

use browser::Browser;
use common::Folder;
use sample::*;
use serde_json::{Value, json};

const HOSTILE: &str = "</script><img src=x onerror=alert(1)>";
const CELLS: &str = "#map td button";

fn timed(result: Value, time_us: f64) -> Value {
    with(result, json!({ "time_us": time_us, "name": HOSTILE }))
}

fn run_page(results: &[Value]) -> Folder {
    let folder = Folder::new();
    folder.write("r.json", report(results).to_string());
    folder.run("report r.json --out page.html").exits(0);
    folder
}

fn three_modes() -> [Value; 3] {
    [
        timed(default_pick(ok("engine-1")), 9.0),
        timed(degraded("fft"), 5.0),
        timed(destroying("algo-0"), 7.0),
    ]
}

#[test]
fn a_page_opens_with_the_answer_and_keeps_names_as_text() {
    let page = run_page(&three_modes()).read("page.html");
    let answer = &page[page.find("<main>").unwrap()..page.find("id=\"results\"").unwrap()];
    assert!(["FAILED", "algo-0", "fastest ok mode"].iter().all(|word| answer.contains(word)));
    assert!(!page.contains("<img"));
}

#[test]
#[ignore = "needs Chromium"]
fn browser_a_run_filters_and_opens_a_detail() {
    let folder = run_page(&three_modes());
    let mut page = Browser::open(&folder.path("page.html"));
    assert_eq!((page.count(CELLS), page.count("#speed .mark")), (3, 3));
    assert!(page.text("#speed").contains("default pick: cudnn/engine-1"));
    page.type_into("#words", "fft");
    assert_eq!(page.count(CELLS), 1);
    page.click(CELLS);
    assert!(page.text("#detail pre").ends_with(&format!("--case {CASE} --modes cudnn/fft")));
    assert!(page.text("#detail").contains(HOSTILE));
    assert_eq!((page.count("img"), page.complaints()), (0, Vec::new()));
}

#[test]
#[ignore = "needs Chromium"]
fn browser_fifty_thousand_results_draw_only_a_screenful() {
    let result = |i: usize| {
        let mode = format!("engine-{}", i % 50);
        let result = if i.is_multiple_of(997) { degraded(&mode) } else { ok(&mode) };
        with(
            result,
            json!({ "case": format!("{CASE},seed={}", 2 + i / 50), "time_us": i % 90 + 1 }),
        )
    };
    let folder = run_page(&(0..50_000).map(result).collect::<Vec<_>>());
    let mut page = Browser::open(&folder.path("page.html"));
    assert_eq!(page.text("#count"), "50,000 of 50,000 results");
    assert!(page.count("*") < 5000);
    page.click("#next");
    assert!(page.text("#range").starts_with("cases 21 to 40 of 1,000"));
    page.type_into("#words", "seed=777");
    assert_eq!((page.count(CELLS), page.complaints()), (50, Vec::new()));
}

#[test]
#[ignore = "needs Chromium"]
fn browser_a_diff_plots_old_against_new() {
    let folder = Folder::new();
    folder.write("old.json", report(&[ok("fft"), ok("gemm"), ok("direct")]).to_string());
    folder.write("new.json", report(&[destroying("fft"), ok("gemm")]).to_string());
    folder.run("diff old.json new.json --out page.html").exits(1);
    let mut page = Browser::open(&folder.path("page.html"));
    assert_eq!((page.count("#drift .mark"), page.count("#drift .ring")), (2, 1));
    page.type_into("#words", "gemm");
    assert_eq!(page.count("#drift .mark"), 1);
    page.click(CELLS);
    assert!(page.text("#detail h3").contains("cudnn/gemm"));
    page.click("[data-mode='cudnn/fft']");
    assert!(page.text("#detail").contains("Before: ok"));
    assert_eq!(page.complaints(), Vec::<Value>::new());
}

#[test]
#[ignore = "needs Chromium"]
fn browser_an_exploration_plots_a_line_per_mode() {
    let folder = Folder::new();
    let case = "--case op=softmax,shape=8x100 --modes host/*,control/*";
    folder.run(&format!("explore --device host {case} --out page.html --out plot.svg")).exits(0);
    let mut plot = Browser::open(&folder.path("plot.svg"));
    assert_eq!(plot.count("parsererror"), 0);
    // Each panel, and the legend, has the band and both lines.
    assert_eq!(plot.count("polyline"), 2 * plot.count(".band"));

    let mut page = Browser::open(&folder.path("page.html"));
    assert!(page.count(".envelope .band") > 0 && page.text("dl").contains("overflow"));
    page.type_into("#words", "host");
    assert_eq!(page.count("#map .destroying"), 0);
    page.click(CELLS);
    assert!(page.text("#detail pre").ends_with("--modes host/shifted"));
    assert_eq!(page.complaints(), Vec::<Value>::new());
}
