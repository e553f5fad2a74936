//! Self-contained HTML pages.

use crate::explore::Exploration;

pub fn exploration(_: &Exploration) -> Result<String, String> {
    Err("HTML is not built yet".into())
}

pub fn envelope(_: &Exploration) -> Result<String, String> {
    Err("HTML is not built yet".into())
}
