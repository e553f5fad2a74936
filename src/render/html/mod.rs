//! Self-contained HTML pages. Templates escape every value; scripts write only text nodes.

mod diff;
mod exploration;
mod impact;
mod plot;
mod report;
mod table;

use minijinja::{AutoEscape, Environment, UndefinedBehavior, Value};
use serde_json::Value as Json;

pub use diff::diff;
pub use exploration::{envelope, exploration};
pub use impact::{impact, runs};
pub use report::report;

const TEMPLATES: &[(&str, &str)] = &[
    ("page.html", include_str!("templates/page.html")),
    ("summary.html", include_str!("templates/summary.html")),
    ("run.html", include_str!("templates/run.html")),
    ("diff.html", include_str!("templates/diff.html")),
    ("exploration.html", include_str!("templates/exploration.html")),
    ("envelope.svg", include_str!("templates/envelope.svg")),
    ("impact.html", include_str!("templates/impact.html")),
    ("runs.svg", include_str!("templates/runs.svg")),
    ("parts.html", include_str!("templates/parts.html")),
    ("page.css", include_str!("templates/page.css")),
    ("results.css", include_str!("templates/results.css")),
    ("copy.js", include_str!("templates/copy.js")),
    ("dom.js", include_str!("templates/dom.js")),
    ("results.js", include_str!("templates/results.js")),
    ("filter.js", include_str!("templates/filter.js")),
    ("address.js", include_str!("templates/address.js")),
    ("map.js", include_str!("templates/map.js")),
    ("detail.js", include_str!("templates/detail.js")),
    ("scatter.js", include_str!("templates/scatter.js")),
    ("plots.js", include_str!("templates/plots.js")),
    ("view.js", include_str!("templates/view.js")),
];

/// `data` is what the page's script reads.
fn render(template: &str, context: Json, data: &Json) -> Result<String, String> {
    let mut environment = Environment::new();
    environment.set_auto_escape_callback(|_| AutoEscape::Html);
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    let context = Value::from_pairs([("page", value(context)), ("data", script_data(data))]);
    let rendered = (TEMPLATES.iter())
        .try_for_each(|(name, source)| environment.add_template(name, source))
        .and_then(|()| environment.get_template(template)?.render(context));
    rendered.map(|page| page + "\n").map_err(|error| error.to_string())
}

/// JSON for a script element. With no `<` in it, no text can end the element or open a comment.
fn script_data(data: &Json) -> Value {
    Value::from_safe_string(data.to_string().replace('<', "\\u003c"))
}

/// Control characters are spelt out, since XML has no way to hold them.
fn value(json: Json) -> Value {
    match json {
        Json::Null => ().into(),
        Json::Bool(flag) => flag.into(),
        Json::Number(n) => n.as_i64().map_or_else(|| n.as_f64().into(), Value::from),
        Json::String(text) => crate::text::printable(&text).into(),
        Json::Array(items) => items.into_iter().map(value).collect(),
        Json::Object(map) => Value::from_pairs(map.into_iter().map(|(key, v)| (key, value(v)))),
    }
}

/// The style of a page's first line.
fn tone(exit: crate::error::Exit) -> &'static str {
    match exit {
        crate::error::Exit::Clean => "ok",
        crate::error::Exit::Findings => "destroying",
        _ => "degraded",
    }
}
