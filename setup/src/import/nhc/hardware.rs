//! NHC's checks of memory, CPUs, load, devices and DMI data.

use anyhow::{Context, Result, ensure};
use gpuwarden_checks::host::dmi;
use gpuwarden_policy::units::Size;
use toml::Table;

use super::checks::Translation;
use super::syntax::{self, Options, given};

/// `what` is the end of our keys' names. NHC adds its allowance to the node's amount for the
/// minimum and subtracts it for the maximum, and a percentage refers to that amount.
pub fn total(what: &str, args: &[String], out: &mut Translation) -> Result<()> {
    let size = |at| given(args, at).map(syntax::kibibytes).transpose();
    let (least, most) = (size(0)?.unwrap_or(0), size(1)?);
    let allowance = given(args, 2).unwrap_or("0");
    let (least, most) = match syntax::percent(allowance)? {
        Some(share) => (
            least * 100 / (100 + share),
            most.filter(|_| share < 100)
                .map(|most| (most * 100).div_ceil(100 - share)),
        ),
        None => {
            let allowance = syntax::kibibytes(allowance)?;
            (
                least.saturating_sub(allowance),
                most.map(|most| most + allowance),
            )
        }
    };
    ensure!(
        most.is_none_or(|most| least <= most),
        "its maximum is below its minimum"
    );
    ensure!(least > 0 || most.is_some(), "it has no limit");
    if least > 0 {
        // A minimum of 1 kB is how NHC asks for some swap.
        let rounded = if least < 1024 {
            least
        } else {
            least >> 10 << 10
        };
        out.set(
            &["host", &format!("min_{what}")],
            Size(rounded << 10).written(),
        );
    }
    if let Some(most) = most {
        let written = match most {
            0 => "0B".to_owned(),
            _ => Size(most.div_ceil(1024) << 20).written(),
        };
        out.set(&["host", &format!("max_{what}")], written);
    }
    Ok(())
}

pub fn free(what: &str, args: &[String], out: &mut Translation) -> Result<()> {
    let least = syntax::kibibytes(given(args, 0).unwrap_or("0"))?;
    ensure!(least > 0, "its limit is 0, which never fails");
    out.set(
        &["host", &format!("min_free_{what}")],
        Size(least << 10).written(),
    );
    out.fail_on("low-free-memory");
    Ok(())
}

pub fn cpus(args: &[String], out: &mut Translation) -> Result<()> {
    let count = |at| given(args, at).map(syntax::count).transpose();
    let (mut sockets, mut cores, threads) = (count(0)?, count(1)?, count(2)?);
    ensure!(sockets.or(cores).or(threads).is_some(), "it has no count");
    if sockets > Some(1) && sockets == cores && cores == threads {
        out.lose("only the CPUs are counted, since NHC takes each for a socket on Arm");
        (sockets, cores) = (None, None);
    }
    for (key, count) in [
        ("sockets", sockets),
        ("cores", cores),
        ("min_cpus", threads),
        ("max_cpus", threads),
    ] {
        if let Some(count) = count {
            out.set(&["host", key], count as i64);
        }
    }
    Ok(())
}

/// Respells the arithmetic of NHC's sample, such as `$((2*HW_CORES))`, as `'2 per core'`.
pub fn without_arithmetic(check: &str) -> String {
    let count = r"\$?\{?HW_(CORES|THREADS)\}?";
    let product = format!(
        r"\$\(\( *(?:([0-9]+) *\* *)?{count}(?: *\* *([0-9]+))? *\)\)|\$\{{?HW_(CORES|THREADS)\b\}}?"
    );
    let product = regex::Regex::new(&product).expect("it is a constant");
    let respell = |parts: &regex::Captures| {
        let factor = |at| parts.get(at).map_or(Ok(1.0), |n| n.as_str().parse::<f64>());
        let factor = factor(1).unwrap_or(0.0) * factor(3).unwrap_or(0.0);
        let unit = if parts[0].contains("CORES") {
            "core"
        } else {
            "cpu"
        };
        format!("'{factor} per {unit}'")
    };
    product.replace_all(check, respell).into_owned()
}

pub fn load(args: &[String], out: &mut Translation) -> Result<()> {
    for (at, key) in ["max_load_1m", "max_load_5m", "max_load_15m"]
        .into_iter()
        .enumerate()
    {
        match given(args, at).map(|limit| limit.trim_matches('\'')) {
            Some(limit) if limit.contains(" per ") => out.set(&["host", key], limit),
            Some(limit) => out.set(&["host", key], syntax::count(limit)? as i64),
            None => {}
        }
    }
    ensure!(!out.keys.is_empty(), "it has no limit");
    out.fail_on("high-load");
    Ok(())
}

/// NHC only asks whether the interface exists.
pub fn ethernet(args: &[String], out: &mut Translation) -> Result<()> {
    let name = given(args, 0).filter(|name| syntax::is_literal(name));
    let name = name.context("it names no single device")?;
    out.set(&["host", "ethernet", name, "may_be_down"], true);
    Ok(())
}

pub fn infiniband(args: &[String], out: &mut Translation) -> Result<()> {
    let mut keys = Table::new();
    if let Some(rate) = given(args, 0) {
        ensure!(
            rate.parse::<f64>().is_ok(),
            "{rate:?} is not a rate in Gb/s"
        );
        keys.insert("min_rate".into(), format!("{rate}Gb/s").into());
        out.lose("a faster port passes too");
    }
    out.set(
        &["host", "infiniband", given(args, 1).unwrap_or("any")],
        keys,
    );
    Ok(())
}

pub fn dmi(args: &[String], out: &mut Translation) -> Result<()> {
    let options = Options::parse(args, "!n", "ht")?;
    let handle = options.last("h").map(handle).transpose()?;
    let key = handle.as_deref().or(options.last("t")).unwrap_or(dmi::ANY);
    let pattern = dmi_pattern(&options.rest, options.among("!n").is_some())?;
    out.set(&["host", "dmi", key], vec![pattern]);
    Ok(())
}

/// NHC reads a handle as a number, and dmidecode prints four hexadecimal digits.
fn handle(text: &str) -> Result<String> {
    let number = match text.to_lowercase().strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => syntax::count(text).ok(),
    };
    let number = number.with_context(|| format!("{text:?} is not one handle"))?;
    Ok(format!("0x{number:04X}"))
}

/// The words that are left make one pattern, which a lone `!` before them negates.
pub fn dmi_pattern(words: &[String], is_negated: bool) -> Result<String> {
    let (is_negated, words) = match words {
        [first, rest @ ..] if first == "!" => (true, rest),
        _ => (is_negated, words),
    };
    let pattern = words.join(" ");
    ensure!(!pattern.is_empty(), "it has no pattern");
    ensure!(
        !pattern.starts_with('!'),
        "NHC passes it if any one line differs, so it never fails"
    );
    let mark = if is_negated { "!" } else { "" };
    Ok(format!("{mark}{}", syntax::pattern(&pattern)?))
}
