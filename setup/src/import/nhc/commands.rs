//! NHC's checks of a command's status and output.

use anyhow::{Context, Result};
use gpuwarden_policy::values::LONGEST_PASSIVE;

use super::checks::{Names, Translation};
use super::syntax::{self, Options};

/// `with_values` lists the options of this check.
pub fn command(
    args: &[String],
    with_values: &str,
    names: &mut Names,
    out: &mut Translation,
) -> Result<()> {
    let options = Options::parse(args, "", with_values)?;
    let run = match options.last("e") {
        Some(line) => line.split_whitespace().map(str::to_owned).collect(),
        None => options.rest.clone(),
    };
    let code = options.last("r").map_or(Ok(0), syntax::count)?;
    let patterns = options.values("m").into_iter().map(syntax::pattern);
    let name = add(run, code, patterns.collect::<Result<_>>()?, names, out)?;
    if let Some(given) = options.last("t") {
        let given = syntax::count(given)?;
        let seconds = given.clamp(1, LONGEST_PASSIVE.0.as_secs());
        out.set(&["commands", &name, "timeout"], format!("{seconds}s"));
        if seconds != given {
            out.lose(format!("its timeout is {seconds} s"));
        }
    }
    Ok(())
}

/// Returns the name that the command gets.
pub fn add(
    run: Vec<String>,
    code: u64,
    patterns: Vec<&str>,
    names: &mut Names,
    out: &mut Translation,
) -> Result<String> {
    let program = run.first().context("it has no command")?;
    let file = program.rsplit('/').next().unwrap_or_default();
    let plain = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
    let stem: String = file.chars().take(50).map(plain).collect();
    let name = names.of("commands", &stem, format!("{run:?}"))?;
    out.set(&["commands", &name, "run"], run);
    out.set(&["commands", &name, "expect_code"], code as i64);
    if !patterns.is_empty() {
        out.set(&["commands", &name, "matches"], patterns);
    }
    out.lose("a timeout or a missing program is an error, which does not fail the node");
    Ok(name)
}
