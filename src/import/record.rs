//! One logged call, and the tree of its arguments.

use std::str::FromStr;

/// Where a call was made. Parts that the footer leaves out are 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    pub process: u64,
    pub thread: u64,
    pub gpu: u64,
}

impl Origin {
    /// Reads `Process=1; Thread=2; GPU=0; ...` or `Process: 1, Thread: 2, ...`.
    pub fn parse(footer: &str) -> Self {
        let number = |key| {
            let rest = footer.split_once(key)?.1.trim_start_matches(['=', ':', ' ']);
            rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
        };
        let [process, thread, gpu] = ["Process", "Thread", "GPU"].map(|k| number(k).unwrap_or(0));
        Self { process, thread, gpu }
    }
}

#[derive(Debug, Default)]
pub struct Record {
    pub function: String,
    pub version: Option<u32>,
    /// Whether it reports an error and not a call.
    pub failed: bool,
    pub origin: Origin,
    /// The lines between header and footer, with their indentation.
    pub arguments: String,
}

/// `name: type=kind; val=value;`, or `name: type=kind:` above more deeply indented lines.
#[derive(Debug, Default)]
pub struct Line<'a> {
    indent: usize,
    name: &'a str,
    rest: &'a str,
}

impl Record {
    pub fn lines(&self) -> Vec<Line<'_>> {
        self.arguments.lines().filter_map(Line::parse).collect()
    }
}

impl<'a> Line<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let content = text.trim_ascii_start();
        let (name, rest) = content.split_once(':')?;
        // A line that another writer broke into may hold half a value.
        let rest = rest.strip_suffix([';', ':'])?;
        Some(Self { indent: text.len() - content.len(), name, rest })
    }
}

/// An argument with everything below it. Errors say what the record lacks.
#[derive(Clone, Copy, Debug)]
pub struct Node<'a> {
    pub name: &'a str,
    rest: &'a str,
    below: &'a [Line<'a>],
}

impl<'a> Node<'a> {
    pub fn root(lines: &'a [Line<'a>]) -> Self {
        Self { name: "", rest: "", below: lines }
    }

    fn at(lines: &'a [Line<'a>]) -> Option<Self> {
        let (first, after) = lines.split_first()?;
        let count = after.iter().take_while(|line| line.indent > first.indent).count();
        Some(Self { name: first.name, rest: first.rest, below: &after[..count] })
    }

    pub fn children(self) -> impl Iterator<Item = Self> {
        let mut lines = self.below;
        std::iter::from_fn(move || {
            let child = Self::at(lines)?;
            lines = &lines[1 + child.below.len()..];
            Some(child)
        })
    }

    /// The first node of this name at any depth.
    pub fn find(self, name: &str) -> Option<Self> {
        Self::at(&self.below[self.below.iter().position(|line| line.name == name)?..])
    }

    /// The one child with any of these names. Two mean that records were mixed up.
    pub fn any(self, names: &[&str]) -> Result<Self, String> {
        let named = |child: &Self| names.iter().any(|name| name.eq_ignore_ascii_case(child.name));
        let mut found = self.children().filter(named);
        match (found.next(), found.next()) {
            (Some(child), None) => Ok(child),
            _ => Err(format!("damaged record, without a clear `{}`", names.join("` or `"))),
        }
    }

    pub fn get(self, name: &str) -> Result<Self, String> {
        self.any(&[name])
    }

    /// The C type, or the kind of descriptor.
    pub fn kind(self) -> &'a str {
        let after = self.rest.split_once('=').map_or("", |(_, after)| after);
        after.split(';').next().unwrap_or_default().trim()
    }

    /// The value or address, without the number that follows an enum's name.
    pub fn value(self) -> &'a str {
        let value = self.rest.rsplit_once('=').map_or("", |(_, value)| value);
        value.split('(').next().unwrap_or_default().trim()
    }

    pub fn is_null(self) -> bool {
        matches!(self.value(), "NULL_PTR" | "NULL" | "0x0" | "")
    }

    pub fn number<T: FromStr>(self) -> Result<T, String> {
        self.value().parse().map_err(|_| self.unreadable())
    }

    pub fn list(self) -> Result<Vec<usize>, String> {
        let items = self.value().strip_prefix('[').and_then(|items| items.strip_suffix(']'));
        let items = items.ok_or_else(|| self.unreadable())?.split(',');
        items.map(|item| item.trim().parse().map_err(|_| self.unreadable())).collect()
    }

    pub fn unreadable(self) -> String {
        format!("unreadable `{}`", crate::text::excerpt(self.name))
    }
}
