//! TOML or JSON text as one tree, with the way back from a key to its line.

use std::fmt;

use serde::de::{self, Deserialize, DeserializeOwned, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_path_to_error::Segment;
use toml::de::{DeTable, DeValue};

use crate::error::{Error, Result};
use crate::text;

/// One step of the path to a value.
#[derive(Clone, Debug)]
pub enum Step {
    Key(String),
    Index(usize),
}

impl From<&str> for Step {
    fn from(key: &str) -> Self {
        Self::Key(key.to_owned())
    }
}

pub struct Document {
    /// The file's name, for messages.
    origin: String,
    /// The text, if it is TOML.
    toml: Option<String>,
    root: Value,
}

impl Document {
    /// Text that starts with a brace is JSON, whatever the file is called.
    pub fn parse(text: &str, origin: &str) -> Result<Self> {
        if ["//", "/*"].iter().any(|comment| text.trim_start().starts_with(comment)) {
            let fix = "JSON has none, and TOML's start with #";
            return Err(Error::input(format!("{origin}: starts with a comment. {fix}")));
        }
        let is_json = text.trim_start().starts_with('{');
        let Tree(root) = if is_json {
            serde_json::from_str(text)
                .map_err(|e| Error::input(format!("{origin}: is not valid JSON: {e}")))?
        } else {
            toml::from_str(text).map_err(|e| {
                let line = line_at(text, e.span().map_or(0, |span| span.start));
                let shown = text::excerpt(text.lines().nth(line - 1).unwrap_or_default().trim());
                let cause = e.message().trim().replace('\n', ", ");
                Error::input(format!("{origin}:{line}: is not valid TOML: {cause}. Fix `{shown}`"))
            })?
        };
        Ok(Self { origin: origin.to_owned(), toml: (!is_json).then(|| text.to_owned()), root })
    }

    pub fn of_value(root: Value, origin: &str) -> Self {
        Self { origin: origin.to_owned(), toml: None, root }
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.root.as_object().into_iter().flat_map(Map::keys)
    }

    /// Reads the tree as a `T`. One table stands for a list of one under the keys in `lists`.
    pub fn typed<T: DeserializeOwned>(&self, lists: &[&str]) -> Result<T> {
        let mut root = self.root.clone();
        for key in lists {
            if let Some(table) = root.get_mut(key).filter(|value| value.is_object()) {
                *table = Value::Array(vec![table.take()]);
            }
        }
        serde_path_to_error::deserialize(root).map_err(|error| {
            let step = |segment: &Segment| match segment {
                Segment::Seq { index } => Some(Step::Index(*index)),
                Segment::Map { key } => Some(Step::Key(key.clone())),
                _ => None,
            };
            let path: Vec<Step> = error.path().iter().filter_map(step).collect();
            self.error(&path, reword(&error.inner().to_string()))
        })
    }

    /// An error at a path, such as `my.toml:7: conv[0].filter: cause`.
    pub fn error(&self, path: &[Step], cause: impl fmt::Display) -> Error {
        let line = self.line(path).map(|line| format!(":{line}")).unwrap_or_default();
        let mut place = String::new();
        for step in path {
            match step {
                Step::Key(key) if place.is_empty() => place += &text::excerpt(key),
                Step::Key(key) => place += &format!(".{}", text::excerpt(key)),
                Step::Index(index) => place += &format!("[{index}]"),
            }
        }
        let separator = if place.is_empty() { "" } else { ": " };
        Error::input(format!("{}{line}: {place}{separator}{cause}", self.origin))
    }

    /// The line of the deepest part of the path that exists.
    fn line(&self, path: &[Step]) -> Option<usize> {
        let text = self.toml.as_deref()?;
        let root = DeValue::Table(DeTable::parse(text).ok()?.into_inner());
        let (mut node, mut offset) = (&root, None);
        for step in path {
            let next = match step {
                Step::Key(key) => node.get(key.as_str()),
                Step::Index(index) => node.get(*index),
            };
            if let Some(next) = next {
                (node, offset) = (next.get_ref(), Some(next.span().start));
            }
        }
        offset.map(|offset| line_at(text, offset))
    }
}

fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

/// Turns serde's message about a key into one that suggests the right key.
fn reword(message: &str) -> String {
    let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    match &quoted[..] {
        [given, known @ ..] if message.starts_with("unknown field") => {
            text::unknown("key", given, known)
        }
        [key] if message.starts_with("missing field") => format!("`{key}` is required. Add it"),
        _ => text::printable(message),
    }
}

/// A JSON value that keeps what `serde_json` would lose: NaN becomes text, a repeated key an error.
struct Tree(Value);

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TreeVisitor).map(Self)
    }
}

struct TreeVisitor;

impl<'de> Visitor<'de> for TreeVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value that fits 64 bits")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(if value.is_finite() { value.into() } else { value.to_string().into() })
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut list = Vec::new();
        while let Some(Tree(item)) = items.next_element()? {
            list.push(item);
        }
        Ok(list.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some((key, Tree(value))) = entries.next_entry::<String, _>()? {
            // The `toml` crate hands a date over as a table with this one key.
            if key.starts_with("$__toml_private") {
                return Ok(value);
            }
            if map.insert(key.trim().to_owned(), value).is_some() {
                let key = text::excerpt(&key);
                return Err(de::Error::custom(format!("keep only one key `{key}`")));
            }
        }
        Ok(map.into())
    }
}
