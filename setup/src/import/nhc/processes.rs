//! NHC's checks of processes.

use anyhow::{Context, Result, bail, ensure};
use toml::Table;

use super::checks::{NOT_FATAL, Names, Translation};
use super::syntax::{self, Options, given};

const TORQUE: [&str; 5] = ["pbs_mom", "pbs_server", "pbs_sched", "trqauthd", "moab"];
pub const OTHER_SCHEDULER: &str = "it is about TORQUE or Moab, and this node runs Slurm";

/// Where an entry goes, and whether it may fail the node.
enum Demand {
    Runs,
    DoesNotRun { fails: bool },
}

pub fn service(args: &[String], names: &mut Names, out: &mut Translation) -> Result<()> {
    let options = Options::parse(args, "0SVcfkrsv", "Edemu")?;
    ensure!(!options.rest.is_empty(), "it names no service");
    let service = options.rest.join(" ");
    let daemon = options.last("d").unwrap_or(&service);
    let pattern = options
        .last("m")
        .map_or(format!("*{daemon}"), str::to_owned);
    let key = if options.last("f").is_some() {
        "command"
    } else {
        "program"
    };
    // With -v or -V, NHC passes the node once it has ended the process.
    let fails = options.among("0vV").is_none();
    let demand = match options.among("skE") {
        Some(_) => Demand::DoesNotRun { fails },
        None if options.last("0").is_some() => bail!(NOT_FATAL),
        None => Demand::Runs,
    };
    add(
        daemon,
        (key, &pattern),
        options.last("u"),
        demand,
        names,
        out,
    )?;
    out.lose_actions(options.among("ScreskE"));
    Ok(())
}

/// `check_ps_daemon` and `check_ps_blacklist`, which search the whole command line.
pub fn listed(
    must_run: bool,
    args: &[String],
    names: &mut Names,
    out: &mut Translation,
) -> Result<()> {
    let name = given(args, 0).context("it names no process")?;
    let text = given(args, 2).map_or(name.to_owned(), |more| format!("{name} {more}"));
    let demand = match must_run {
        true => Demand::Runs,
        false => Demand::DoesNotRun { fails: true },
    };
    add(
        name,
        ("command", &format!("*{text}*")),
        given(args, 1),
        demand,
        names,
        out,
    )
}

fn add(
    name: &str,
    (key, pattern): (&str, &str),
    user: Option<&str>,
    demand: Demand,
    names: &mut Names,
    out: &mut Translation,
) -> Result<()> {
    ensure!(!TORQUE.contains(&name), OTHER_SCHEDULER);
    let mut keys = Table::new();
    keys.insert(key.into(), syntax::pattern(pattern)?.into());
    match user.filter(|user| !["", "*"].contains(user)) {
        Some(user) if syntax::is_literal(user.strip_prefix('!').unwrap_or(user)) => {
            keys.insert("user".into(), user.into());
        }
        Some(_) => bail!("its user is a pattern; give one name or uid"),
        None if matches!(demand, Demand::Runs) => {
            out.lose("only a system account's process counts, unless you give its user")
        }
        None => {}
    }
    let table = match demand {
        Demand::Runs => "daemons",
        Demand::DoesNotRun { .. } => "forbidden",
    };
    let name = names.of(table, name, keys.to_string())?;
    out.set(&["host", table, &name], keys);
    if let Demand::DoesNotRun { fails: true } = demand {
        out.fail_on(&name);
    }
    Ok(())
}

/// `key` turns the search on, and `code` is that of its finding.
pub fn strays(key: &str, code: &str, args: &[String], out: &mut Translation) -> Result<()> {
    let options = Options::parse(args, "", "cunp")?;
    let actions = options.rest.iter().take_while(|word| *word != "ignore");
    let actions = Vec::from_iter(actions.map(String::as_str));
    ensure!(
        options.rest.is_empty() || !actions.is_empty(),
        "its action is to ignore what it finds"
    );
    out.set(&["host", "strays", key], true);
    for (letters, key) in [("un", "ignore_users"), ("c", "ignore_programs")] {
        let values = options.values(letters).into_iter();
        let words = values.flat_map(str::split_whitespace);
        let words = Vec::from_iter(words.map(|word| match letters {
            "c" => glob::Pattern::escape(word),
            _ => word.to_owned(),
        }));
        if !words.is_empty() {
            out.set(&["host", "strays", key], words);
        }
    }
    if options.last("p").is_some() {
        out.lose("no pid is ignored (-p)");
    }
    if actions.is_empty() || actions.contains(&"die") {
        out.fail_on(code);
    }
    out.lose_actions(actions.contains(&"kill").then(|| "kill".to_owned()));
    Ok(())
}
