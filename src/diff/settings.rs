//! The settings of a config that decide which faults an audit can see.

use serde::de::DeserializeOwned;

use crate::report::Environment;
use crate::worker::{Knobs, Settings};

pub const GUARD_BYTES: &str = "guard_bytes";
const REPEATS: &str = "repeats";

/// A key of the config, whose `strength` is higher where it shows more faults.
pub struct Setting {
    pub key: &'static str,
    pub value: String,
    strength: usize,
}

/// An audit with no config, as of `--case`, ran with the defaults.
pub fn of(environment: &Environment) -> [Setting; 4] {
    fn read<T: DeserializeOwned>(environment: &Environment, key: &str) -> Option<T> {
        T::deserialize(environment.config.as_ref()?.get(key)?).ok()
    }
    let number = |key, default| {
        let strength = read(environment, key).unwrap_or(default);
        Setting { key, value: usize::to_string(&strength), strength }
    };
    let default = Settings::default();
    let knobs: Knobs = read(environment, "knobs").unwrap_or(default.knobs);
    let sweep_limit = number("sweep_limit", default.sweep_limit);
    [
        number(GUARD_BYTES, default.guard_bytes),
        number(REPEATS, default.repeats),
        Setting {
            key: "knobs",
            value: format!("{knobs:?}").to_lowercase(),
            strength: knobs as usize,
        },
        // The limit does nothing without a sweep.
        Setting {
            strength: if knobs == Knobs::Sweep { sweep_limit.strength } else { 0 },
            ..sweep_limit
        },
    ]
}

pub fn ran_each_mode_once(environment: &Environment) -> bool {
    of(environment).iter().any(|setting| setting.key == REPEATS && setting.strength == 1)
}

/// The settings that are weaker on the new side, each as it was and as it is.
pub fn weakened(old: &Environment, new: &Environment) -> Vec<(Setting, Setting)> {
    let pairs = of(old).into_iter().zip(of(new));
    pairs.filter(|(was, is)| is.strength < was.strength && is.value != was.value).collect()
}
