//! How the keys of a case id are written in a config's block.

/// Keys of a case id whose values are sizes joined by `x`.
const LISTS: [&str; 9] = [
    "shape",
    "filter",
    "stride",
    "padding",
    "padding_end",
    "dilation",
    "output_padding",
    "axes",
    "shards",
];
/// Keys of a case id that a config has under another name.
const PLURALS: [(&str, &str); 7] = [
    ("shape", "shapes"),
    ("pass", "passes"),
    ("dtype", "dtypes"),
    ("layout", "layouts"),
    ("seed", "seeds"),
    ("offset", "offsets"),
    ("bundle", "bundles"),
];

/// Whether a config writes this key's value as a list of sizes.
pub fn holds_sizes(key: &str) -> bool {
    LISTS.contains(&key)
}

/// The name under which a config takes a list of this key's values, where that is another.
pub fn plural(key: &str) -> Option<&'static str> {
    PLURALS.iter().find(|pair| pair.0 == key).map(|pair| pair.1)
}

/// The key of a case id that a config's key stands for.
pub fn singular(key: &str) -> &str {
    PLURALS.iter().find(|pair| pair.1 == key).map_or(key, |pair| pair.0)
}
