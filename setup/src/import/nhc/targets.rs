//! NHC's host patterns as lists of nodes.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use gpuwarden_policy::hostlist;
use regex::Regex;

use super::syntax;

pub enum Target {
    All,
    Nodes(BTreeSet<String>),
}

impl Target {
    /// `tried` counts the names that were looked at.
    pub fn of(
        pattern: &str,
        cluster: Option<&BTreeSet<String>>,
        tried: &mut usize,
    ) -> Result<Target> {
        if ["*", "/.*/", "/./", "/^.*$/"].contains(&pattern) {
            return Ok(Target::All);
        }
        let (is_negated, plain) = pattern
            .strip_prefix('!')
            .map_or((false, pattern), |rest| (true, rest));
        let spelled = spelled_out(plain, tried)?;
        let Some(cluster) = cluster else {
            let names = spelled.filter(|names| !is_negated && !names.is_empty());
            let why = || {
                format!(
                    "{pattern} is no list of names; give the cluster's with --nodes \"$(sinfo -h -o %N)\""
                )
            };
            return names.map(Target::Nodes).with_context(why);
        };
        if spelled.is_none() || is_negated {
            *tried += cluster.len();
        }
        let matched = match spelled {
            Some(names) => &names & cluster,
            None => {
                let matches = matcher(plain)?;
                cluster
                    .iter()
                    .filter(|name| matches(name))
                    .cloned()
                    .collect()
            }
        };
        // A pattern for fully qualified names matches no short name, so negated it would match
        // every node.
        ensure!(
            !matched.is_empty(),
            "{plain} matches none of --nodes; NHC matches host names, which may have a domain"
        );
        let names = if is_negated {
            cluster - &matched
        } else {
            matched
        };
        ensure!(!names.is_empty(), "{pattern} matches none of --nodes");
        Ok(Target::Nodes(names))
    }
}

type Matcher = Box<dyn Fn(&str) -> bool>;

fn matcher(pattern: &str) -> Result<Matcher> {
    if let Some(regex) = syntax::regex(pattern) {
        let is_perls = ["\\d", "\\D", "(?"].iter().any(|mark| regex.contains(mark));
        ensure!(!is_perls, "{pattern} means something else to bash");
        let regex = Regex::new(regex).ok();
        let regex = regex.with_context(|| format!("{pattern} is not a regular expression"))?;
        return Ok(Box::new(move |name| regex.is_match(name)));
    }
    let is_name = |c: char| c.is_ascii_alphanumeric() || "_.-*?[]!^".contains(c);
    ensure!(
        pattern.chars().all(is_name),
        "{pattern} is a pattern of the site's own, or of bash's"
    );
    let glob = glob::Pattern::new(&pattern.replace("[^", "[!")).ok();
    let glob = glob.with_context(|| format!("{pattern} is not a wildcard pattern"))?;
    Ok(Box::new(move |name| glob.matches(name)))
}

/// The names in a pattern that lists them. Slurm may know a node with or without its domain.
fn spelled_out(pattern: &str, tried: &mut usize) -> Result<Option<BTreeSet<String>>> {
    let names = match pattern
        .strip_prefix('{')
        .and_then(|rest| rest.strip_suffix('}'))
    {
        Some(list) => {
            let mut names = Vec::new();
            for group in list.split(',') {
                let more = range(group)?;
                *tried += more.len();
                names.extend(more);
                ensure!(names.len() <= 100_000, "{pattern} has too many names");
            }
            names
        }
        None if syntax::is_literal(pattern) => {
            let names = hostlist::expand(pattern)
                .ok()
                .filter(|names| *names == [pattern]);
            names.with_context(|| format!("{pattern} is no host name: a list needs braces, and a pattern of the site's own is not imported"))?
        }
        None => return Ok(None),
    };
    let with_short = |name: String| [name.split('.').next().unwrap_or_default().to_owned(), name];
    Ok(Some(
        names
            .into_iter()
            .flat_map(with_short)
            .filter(|name| !name.is_empty())
            .collect(),
    ))
}

/// NHC takes one `[FIRST-LAST]` in a name, in either order, and pads to the longer of the two. So
/// `n[1-20]` has n01 and not n1.
fn range(group: &str) -> Result<Vec<String>> {
    let Some((prefix, rest)) = group.split_once('[') else {
        let names = hostlist::expand(group)
            .ok()
            .filter(|names| *names == [group]);
        let has_digit = group.chars().skip(1).any(|c| c.is_ascii_digit());
        return names
            .filter(|_| has_digit)
            .with_context(|| format!("NHC does not take {group:?} for a name in braces"));
    };
    let parts = rest
        .split_once(']')
        .filter(|(_, suffix)| !suffix.contains('['));
    let parts = parts.and_then(|(ends, suffix)| Some((ends.split_once('-')?, suffix)));
    let Some(((first, last), suffix)) = parts else {
        bail!("NHC does not take {group:?} for a range; it knows only those like n[01-20]");
    };
    let width = first.len().max(last.len()).min(20);
    let ends = first.parse::<u64>().ok().zip(last.parse::<u64>().ok());
    let (first, last) = ends.with_context(|| format!("{group:?} is not a range of numbers"))?;
    hostlist::expand(&format!(
        "{prefix}[{:0width$}-{:0width$}]{suffix}",
        first.min(last),
        first.max(last)
    ))
}
