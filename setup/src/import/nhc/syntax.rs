//! An nhc.conf's lines and words, as bash reads them. Nothing is run.

use anyhow::{Context, Result, bail, ensure};

/// The logical lines, each with the number of its first line. NHC's `read` removes one level of
/// backslashes, and joins a line that ends in one to the next, even in a comment.
pub fn lines(text: &str) -> Vec<(usize, String)> {
    let mut lines: Vec<(usize, String)> = Vec::new();
    let mut continues = false;
    for (index, raw) in text.replace("\r\n", "\n").split(['\n', '\r']).enumerate() {
        if !std::mem::take(&mut continues) {
            lines.push((index + 1, String::new()));
        }
        let (_, line) = lines.last_mut().expect("one has been begun");
        let mut chars = raw.chars();
        while let Some(c) = chars.next() {
            let kept = if c == '\\' { chars.next() } else { Some(c) };
            continues = kept.is_none();
            line.extend(kept);
        }
    }
    lines.retain(|(_, line)| !line.trim().is_empty() && !line.trim_start().starts_with('#'));
    lines
}

/// Fails where bash would do more than split the text.
pub fn words(check: &str) -> Result<Vec<String>> {
    let (mut quote, mut last, mut chars) = (None, ' ', check.chars().peekable());
    while let Some(c) = chars.next() {
        // A regular expression's closing $ expands to nothing.
        let expands =
            c == '`' || (c == '$' && chars.peek().is_some_and(|next| !"/\" ".contains(*next)));
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (Some('\''), _) => {}
            (_, '\\') => drop(chars.next()),
            _ if expands => bail!("it needs bash, to expand a variable or a command"),
            (None, '"' | '\'') => quote = Some(c),
            (None, '#') if last.is_whitespace() => break,
            (None, _) if ";&|<>(){~".contains(c) => bail!("it needs bash, for its {c}"),
            _ => {}
        }
        last = c;
    }
    shlex::split(check).context("it has a quote that is not closed")
}

/// A check's arguments, split as `getopts` does.
pub struct Options {
    given: Vec<(char, String)>,
    pub rest: Vec<String>,
}

impl Options {
    pub fn parse(args: &[String], switches: &str, with_values: &str) -> Result<Options> {
        let (mut given, mut args) = (Vec::new(), args.iter().peekable());
        while let Some(word) = args.next_if(|word| word.len() > 1 && word.starts_with('-')) {
            if word == "--" {
                break;
            }
            for (at, letter) in word.char_indices().skip(1) {
                if !with_values.contains(letter) {
                    ensure!(switches.contains(letter), "its option -{letter} is unknown");
                    given.push((letter, String::new()));
                    continue;
                }
                let attached = Some(&word[at + 1..]).filter(|value| !value.is_empty());
                let value = attached.or_else(|| args.next().map(String::as_str));
                given.push((
                    letter,
                    value
                        .with_context(|| format!("its option -{letter} has no value"))?
                        .to_owned(),
                ));
                break;
            }
        }
        Ok(Options {
            given,
            rest: args.cloned().collect(),
        })
    }

    pub fn values(&self, letters: &str) -> Vec<&str> {
        let chosen = self
            .given
            .iter()
            .filter(|(letter, _)| letters.contains(*letter));
        chosen.map(|(_, value)| value.as_str()).collect()
    }

    pub fn last(&self, letter: &str) -> Option<&str> {
        self.values(letter).pop()
    }

    /// Those of `letters` that were given, as "-a -b".
    pub fn among(&self, letters: &str) -> Option<String> {
        let given = letters
            .chars()
            .filter(|letter| self.given.iter().any(|(own, _)| own == letter));
        let given: Vec<String> = given.map(|letter| format!("-{letter}")).collect();
        (!given.is_empty()).then(|| given.join(" "))
    }
}

/// An argument by its position. NHC takes an empty one for none.
pub fn given(args: &[String], at: usize) -> Option<&str> {
    args.get(at)
        .map(String::as_str)
        .filter(|arg| !arg.is_empty())
}

/// One of NHC's match strings, if it means the same as a pattern of ours.
pub fn pattern(text: &str) -> Result<&str> {
    let body = text.strip_prefix('!').unwrap_or(text);
    let is_bashs = match regex(body) {
        Some(regex) => {
            // Between brackets, bash takes a backslash and a doubled operator for themselves.
            let mut sets = regex
                .split('[')
                .skip(1)
                .flat_map(|rest| rest.split(']').next());
            let differs = |set: &str| ["\\", "&&", "--", "~~"].iter().any(|own| set.contains(own));
            let marks = ["\\d", "\\D", "\\t", "\\n", "(?"];
            marks.iter().any(|mark| regex.contains(mark)) || sets.any(differs)
        }
        None => {
            let is_range = body.starts_with('{') && body.ends_with('}');
            is_range
                || ["?(", "*(", "+(", "@(", "!("]
                    .iter()
                    .any(|mark| body.contains(mark))
        }
    };
    ensure!(!is_bashs, "{text} means something else to bash or NHC");
    Ok(text)
}

/// What stands between the slashes of a regular expression.
pub fn regex(pattern: &str) -> Option<&str> {
    pattern.strip_prefix('/')?.strip_suffix('/')
}

/// Whether one of NHC's match strings is plain text, not a pattern.
pub fn is_literal(pattern: &str) -> bool {
    regex(pattern).is_none()
        && !pattern.starts_with(['!', '{'])
        && !pattern.contains(['*', '?', '[', '(', '\\'])
}

/// A number with an optional k, M, G or T. Each is `step` times the last, and k is `step` to the
/// power of `k_power`.
fn scaled(text: &str, step: u64, k_power: u32) -> Option<u64> {
    let lower = text.to_lowercase();
    let digits = lower.trim_end_matches(char::is_alphabetic);
    let power = match &lower[digits.len()..] {
        "" => 0,
        unit => k_power + ["k", "m", "g", "t"].iter().position(|own| *own == unit)? as u32,
    };
    // bash reads a number with a leading 0 as octal.
    let number: u64 = digits
        .parse()
        .ok()
        .filter(|_| digits == "0" || !digits.starts_with('0'))?;
    number
        .checked_mul(step.pow(power))
        .filter(|number| *number < 1 << 43)
}

/// NHC's units are binary, and a bare number is KiB.
pub fn kibibytes(text: &str) -> Result<u64> {
    let bare = text.strip_suffix(['b', 'B']).unwrap_or(text);
    scaled(bare, 1024, 0).with_context(|| format!("{text:?} is not a size"))
}

pub fn count(text: &str) -> Result<u64> {
    scaled(text, 1000, 1).with_context(|| format!("{text:?} is not a count"))
}

pub fn percent(text: &str) -> Result<Option<u64>> {
    let share = text.strip_suffix('%').map(|number| {
        let share = count(number).ok().filter(|share| *share <= 100);
        share.with_context(|| format!("{text:?} is not a whole share from 0% to 100%"))
    });
    share.transpose()
}
