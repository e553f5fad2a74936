//! Finds the metric in a job's output.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};
use std::ops::Range;

use regex_lite::Regex;

use crate::text;

/// A longer line is read in pieces.
const LINE_BYTES: u64 = 1 << 20;
const TAIL_LINES: usize = 20;
const TAIL_CHARACTERS: usize = 300;

#[derive(Clone)]
pub struct Metric {
    pattern: Regex,
    number: Regex,
    not_finite: Regex,
}

pub struct Reading {
    /// That of the last match, or why there is none.
    pub value: Result<f64, String>,
    /// The last lines.
    pub tail: Vec<String>,
}

impl Metric {
    pub fn parse(pattern: &str) -> Result<Self, String> {
        let compile = |pattern| Regex::new(pattern).map_err(|error| error.to_string());
        Ok(Self {
            pattern: compile(pattern)?,
            number: compile(r"(?i)[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?\b(nan|inf(inity)?)\b")?,
            not_finite: compile(r"(?i)[-+]?\b(nan|inf(inity)?)\b")?,
        })
    }

    pub fn pattern(&self) -> &str {
        self.pattern.as_str()
    }

    /// A carriage return ends a line too, since progress bars redraw themselves with it.
    pub fn read(&self, mut output: impl BufRead) -> io::Result<Reading> {
        let mut value = Err(format!("it printed no line that matches `{}`", self.pattern()));
        let (mut tail, mut bytes, mut sample) = (VecDeque::new(), Vec::new(), "0.0".to_owned());
        while output.by_ref().take(LINE_BYTES).read_until(b'\n', &mut bytes)? > 0 {
            let text = String::from_utf8_lossy(&bytes);
            let lines = || text.split(['\r', '\n']).filter(|line| !line.is_empty());
            for line in lines() {
                let found = self.last_match(line);
                if let Some(diverged) = self.hidden_divergence(line, found.as_ref(), &sample) {
                    value = Ok(diverged);
                } else if let Some(found) = found {
                    value = self.value_in(line, found.clone());
                    if value.as_ref().is_ok_and(|value| value.is_finite()) {
                        line[found].clone_into(&mut sample);
                    }
                }
            }
            tail.extend(lines().next_back().map(|it| it.chars().take(TAIL_CHARACTERS).collect()));
            tail.drain(..tail.len().saturating_sub(TAIL_LINES));
            bytes.clear();
        }
        Ok(Reading { value, tail: tail.into() })
    }

    /// Each match's first group that took part, or else the whole of it.
    fn matches(&self, line: &str) -> impl Iterator<Item = Range<usize>> {
        self.pattern.captures_iter(line).filter_map(|groups| {
            Some(groups.iter().skip(1).flatten().next().or(groups.get(0))?.range())
        })
    }

    fn last_match(&self, line: &str) -> Option<Range<usize>> {
        self.matches(line).filter(|found| !found.is_empty()).last()
    }

    /// The whole number counts, so that `[0-9.]+` does not read 1.5e-05 as 1.5, or -2 as 2.
    fn value_in(&self, line: &str, found: Range<usize>) -> Result<f64, String> {
        let shown = text::excerpt(&line[found.clone()]);
        // A digit that ends a word, as in `top1`, is part of that word unless the match starts there.
        let is_in_word =
            |start| start > found.start && line[..start].ends_with(char::is_alphabetic);
        let mut numbers = self.number.find_iter(line).filter(|number| {
            number.start() < found.end && number.end() > found.start && !is_in_word(number.start())
        });
        let value = match (numbers.next(), numbers.next()) {
            (Some(number), None) => {
                // A hyphen after a word is no sign, as in `top-1`.
                let is_hyphen = line[..number.start()].ends_with(char::is_alphanumeric);
                let signs: &[char] = if is_hyphen { &['-', '+'] } else { &[] };
                number.as_str().trim_start_matches(signs).parse().ok()
            }
            _ => None,
        };
        value.ok_or_else(|| {
            format!("the last match of --metric is `{shown}`. Put parentheses around one number")
        })
    }

    /// A pattern such as `loss ([0-9.]+)` would miss `loss nan`, and leave an earlier step's value
    /// as the last. So the line is tried again with `sample`, which has matched, in that place.
    fn hidden_divergence(
        &self,
        line: &str,
        found: Option<&Range<usize>>,
        sample: &str,
    ) -> Option<f64> {
        let sample = self.number.find_iter(sample).last().map_or(sample, |number| number.as_str());
        let words = self.not_finite.find_iter(line);
        let later = words.filter(|word| found.is_none_or(|found| word.start() >= found.end));
        // Each word costs a pass over the line.
        later.take(16).find_map(|word| {
            let changed = [&line[..word.start()], sample, &line[word.end()..]].concat();
            let is_here = |found: Range<usize>| found.contains(&word.start());
            let is_metric = self.matches(&changed).any(is_here);
            word.as_str().parse().ok().filter(|_| is_metric)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Dice;

    fn read(pattern: &str, output: impl AsRef<[u8]>) -> Reading {
        Metric::parse(pattern).unwrap().read(output.as_ref()).unwrap()
    }

    #[test]
    fn the_last_match_is_read_as_a_whole_number() {
        for (pattern, output, value) in [
            (r"acc (\S+)", "acc 1\nacc 2 acc 65.5%,\nloss 3", 65.5),
            (r"acc=(\S+)", "acc=1\racc=tensor(0.25)\r\n", 0.25),
            (r"loss ([0-9.]+)", "loss 1.5e-05", 1.5e-5),
            (r"score\D*([0-9.]+)", "score: -2.", -2.0),
            (r"acc-([0-9.]+)", "acc-0.5", 0.5),
            (r"acc([0-9.]+)", "acc0.5", 0.5),
            (r"top1 \S+", "top1 .5", 0.5),
            (r"^a (\d+)$|^b (\d+)$", "a 1\nb 2\n", 2.0),
            (r"acc (\S+)", "acc 3 loss nan\ninfo: best inf", 3.0),
            (r"loss (\S+)", "loss nan\nloss 2", 2.0),
            (r"loss (\d\.\d{3})", "loss 1.234\nloss inf", f64::INFINITY),
        ] {
            assert_eq!(read(pattern, output).value, Ok(value), "{pattern} on {output}");
        }
    }

    #[test]
    fn nan_is_read_even_if_the_pattern_takes_only_digits() {
        for pattern in [r"loss (\S+)", r"loss ([0-9.]+)", r"loss \d+\.\d+", r"loss ([\d.]*)"] {
            for output in ["loss 1.5\nloss NaN\n", "loss nan", "loss 1.5 loss -nan"] {
                assert!(read(pattern, output).value.unwrap().is_nan(), "{pattern} on {output}");
            }
        }
    }

    #[test]
    fn a_last_match_that_is_not_one_number_is_refused() {
        for output in ["acc 1\nacc n/a", "acc 1,234.5", "acc 3/4", "nothing"] {
            assert!(read(r"acc (\S+)", output).value.is_err(), "{output}");
        }
    }

    #[test]
    fn any_number_is_found_after_any_bytes_and_no_pattern_panics() {
        let mut dice = Dice::new(1);
        for _ in 0..2000 {
            let value = (dice.below(2000) as f64 - 1000.0) * 10f64.powi(dice.below(40) as i32 - 20);
            let mut output = dice.mutate("é acc 0.5 nan\r\nacc -inf 1e5 é\n".repeat(9).as_bytes());
            let pattern = String::from_utf8_lossy(&dice.mutate(br"acc ?(.*?)\d*")).into_owned();
            if Metric::parse(&pattern).is_ok() {
                assert!(read(&pattern, &output).tail.len() <= TAIL_LINES);
            }
            let printed =
                if dice.below(2) == 0 { format!("{value}") } else { format!("{value:e}") };
            output.extend(format!("\nacc {printed}\n").bytes());
            assert_eq!(read(r"acc ([-\d.]+)", &output).value, Ok(value));
        }
    }
}
