//! Config values as people write them: one value for a list, text for a number, `"3x3"` for sizes.

use std::borrow::Cow;
use std::marker::PhantomData;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// What a key holds.
pub trait Kind {
    const NAME: &str;
    /// Whether one value may itself be a list of numbers.
    const IS_LIST: bool = false;
    fn schema() -> Value;
}

macro_rules! kinds {
    ($($name:ident, $is_list:expr, $schema:tt;)*) => {$(
        #[derive(Clone, Debug)]
        pub struct $name;

        impl Kind for $name {
            const NAME: &str = stringify!($name);
            const IS_LIST: bool = $is_list;
            fn schema() -> Value {
                json!($schema)
            }
        }
    )*};
}

kinds! {
    Text, false, { "type": "string" };
    Real, false, { "type": ["number", "string"] };
    Whole, false, { "type": ["integer", "string"] };
    Switch, false, { "type": ["boolean", "string"] };
    Sizes, true, { "type": ["integer", "string", "array"], "items": { "type": "integer" } };
    Fills, false, { "type": ["string", "object"] };
}

/// A single value.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct One<K>(Value, #[serde(skip)] PhantomData<K>);

/// A list of values, or one that stands for a list of one.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Many<K>(Value, #[serde(skip)] PhantomData<K>);

impl<K: Kind> One<K> {
    pub fn new(value: impl Into<Value>) -> Self {
        Self(value.into(), PhantomData)
    }

    pub fn text(&self) -> Result<String, String> {
        spell(&self.0, K::IS_LIST)
    }
}

impl<K: Kind> Many<K> {
    pub fn new(value: impl Into<Value>) -> Self {
        Self(value.into(), PhantomData)
    }

    pub fn items(&self) -> Result<&[Value], String> {
        let is_number = |item: &Value| {
            item.is_number() || item.as_str().is_some_and(|s| s.trim().parse::<f64>().is_ok())
        };
        match &self.0 {
            Value::Array(items) if items.is_empty() => {
                Err("is an empty list, which selects nothing. Add a value or remove the key".into())
            }
            Value::Array(items) if !(K::IS_LIST && items.iter().all(is_number)) => Ok(items),
            one => Ok(std::slice::from_ref(one)),
        }
    }

    pub fn texts(&self) -> Result<Vec<String>, String> {
        self.items()?.iter().map(|item| spell(item, K::IS_LIST)).collect()
    }
}

/// A value in the spelling of a case id.
pub fn spell(value: &Value, may_be_list: bool) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.trim().to_owned()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        Value::Array(items) if may_be_list => {
            let items: Result<Vec<_>, _> = items.iter().map(|item| spell(item, false)).collect();
            Ok(items?.join("x"))
        }
        Value::Array(_) => Err("has a list where one value belongs. Remove its brackets".into()),
        Value::Object(_) | Value::Null => Err("needs a number or text here".into()),
    }
}

impl<K: Kind> JsonSchema for One<K> {
    fn schema_name() -> Cow<'static, str> {
        K::NAME.into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        Schema::try_from(K::schema()).unwrap_or_default()
    }
}

impl<K: Kind> JsonSchema for Many<K> {
    fn schema_name() -> Cow<'static, str> {
        format!("{}List", K::NAME).into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [K::schema(), { "type": "array", "items": K::schema() }] })
    }
}
