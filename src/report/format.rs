//! The file formats that reports and diffs share.

use std::io::Write;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;

use super::Report;
use crate::error::{Error, Result};

/// What `--out` can write.
pub trait Document: Serialize {
    fn csv(&self) -> Result<Vec<u8>, String>;
    fn html(&self) -> Result<String, String>;
    fn markdown(&self) -> String;
    fn junit(&self) -> String;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    GzipJson,
    Csv,
    Html,
    Markdown,
    Junit,
}

const EXTENSIONS: [(&str, Format); 6] = [
    (".json", Format::Json),
    (".json.gz", Format::GzipJson),
    (".csv", Format::Csv),
    (".html", Format::Html),
    (".md", Format::Markdown),
    (".xml", Format::Junit),
];

impl Format {
    pub fn of(path: &Path) -> Result<Self> {
        let name = path.to_string_lossy().to_lowercase();
        let found = EXTENSIONS.iter().find(|(extension, _)| name.ends_with(extension));
        found.map(|entry| entry.1).ok_or_else(|| {
            let known = EXTENSIONS.map(|entry| entry.0).join(", ");
            Error::in_file(path, format!("has no known extension. End the name in one of: {known}"))
        })
    }

    pub fn render(self, document: &impl Document) -> Result<Vec<u8>, String> {
        match self {
            Self::Json => {
                let mut bytes = serde_json::to_vec_pretty(document).map_err(|e| e.to_string())?;
                bytes.push(b'\n');
                Ok(bytes)
            }
            Self::GzipJson => {
                let plain = serde_json::to_vec(document).map_err(|e| e.to_string())?;
                let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
                encoder.write_all(&plain).and_then(|()| encoder.finish()).map_err(|e| e.to_string())
            }
            Self::Csv => document.csv(),
            Self::Html => document.html().map(String::into_bytes),
            Self::Markdown => Ok(document.markdown().into_bytes()),
            Self::Junit => Ok(document.junit().into_bytes()),
        }
    }
}

impl Document for Report {
    fn csv(&self) -> Result<Vec<u8>, String> {
        super::csv::report(self)
    }

    fn html(&self) -> Result<String, String> {
        crate::html::report(self)
    }

    fn markdown(&self) -> String {
        super::markdown::report(self)
    }

    fn junit(&self) -> String {
        super::junit::report(self)
    }
}
