//! plugstack.conf. Slurm parses it more strictly than its other files. This parser is lenient, and
//! records the [`Flaw`] that would make Slurm misread a line.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Required,
    Optional,
    Include,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// The first word is missing, misspelt or not in lower case.
    Keyword,
    ByteOrderMark,
    /// Slurm takes a DOS line ending as part of the last word.
    CarriageReturn,
    /// The line ends in a backslash, but plugstack.conf has no continuation lines.
    Continuation,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Counted from 1.
    pub line: usize,
    pub kind: Kind,
    pub path: String,
    pub args: Vec<String>,
    pub flaw: Option<Flaw>,
}

pub fn entries(text: &str) -> Vec<Entry> {
    text.split('\n').zip(1..).filter_map(entry).collect()
}

fn entry((text, line): (&str, usize)) -> Option<Entry> {
    let text = text.split('#').next()?;
    let plain = text.trim_start_matches('\u{feff}').trim_end();
    let mut words = plain.trim_end_matches('\\').split_whitespace().peekable();
    let keyword = words
        .next_if(|word| !word.contains(['/', '.']))
        .unwrap_or_default();
    let kind = match keyword.to_lowercase().as_str() {
        "include" => Kind::Include,
        "optional" => Kind::Optional,
        _ => Kind::Required,
    };
    // After a space, a carriage return is one more argument, which does no harm.
    let spoils_a_word = text
        .strip_suffix('\r')
        .is_some_and(|rest| !rest.ends_with([' ', '\t']));
    let flaws = [
        (text.starts_with('\u{feff}'), Flaw::ByteOrderMark),
        (
            !["required", "optional", "include"].contains(&keyword),
            Flaw::Keyword,
        ),
        (plain.ends_with('\\'), Flaw::Continuation),
        (spoils_a_word, Flaw::CarriageReturn),
    ];
    Some(Entry {
        line,
        kind,
        path: words.next()?.to_owned(),
        args: words.map(str::to_owned).collect(),
        flaw: flaws
            .into_iter()
            .find_map(|(has, flaw)| has.then_some(flaw)),
    })
}
