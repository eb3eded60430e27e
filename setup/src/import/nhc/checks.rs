//! Translates one of NHC's checks into config keys. Any part with no equivalent is left out, with a
//! note.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};
use gpuwarden_policy::units::Size;
use gpuwarden_policy::values::LONGEST_PASSIVE;
use toml::{Table, Value};

use super::syntax::Options;
use super::{files, syntax};
use crate::import::put;

#[derive(Default)]
pub struct Translation {
    /// Empty if gpuwarden does that by itself.
    pub keys: Table,
    pub losses: Vec<String>,
}

impl Translation {
    pub fn set(&mut self, key: &[&str], value: impl Into<Value>) {
        put(&mut self.keys, key, value.into());
    }

    pub fn lose(&mut self, what: impl Into<String>) {
        self.losses.push(what.into());
    }

    pub fn lose_actions(&mut self, options: Option<String>) {
        self.losses
            .extend(options.map(|options| format!("gpuwarden repairs nothing ({options})")));
    }
}

const MOST_UNITS: usize = 250;

pub const NOT_FATAL: &str = "with -0 it never fails a node, and here it would";

#[derive(Default)]
pub struct Translator {
    /// The names that command lines have been given.
    commands: HashMap<Vec<String>, String>,
    /// How many of them run a program of this name.
    programs: HashMap<String, usize>,
    units: HashSet<String>,
}

impl Translator {
    /// The error says why there is no translation.
    pub fn translate(&mut self, check: &str) -> Result<Translation> {
        let first = check.split_whitespace().next().unwrap_or_default();
        ensure!(
            first != "export" && !first.contains('='),
            "NHC's variables have no effect here, and a command gets only those in its `env`"
        );
        let words = syntax::words(check)?;
        let (name, args) = words.split_first().context("it has no check")?;
        let arg = |at: usize| {
            args.get(at)
                .map(String::as_str)
                .filter(|arg| !arg.is_empty())
        };
        let mut out = Translation::default();
        match &**name {
            "check_fs_mount" | "check_fs_mount_rw" | "check_fs_mount_ro" => {
                files::mount(name, args, &mut out)?
            }
            "check_fs_free" | "check_fs_used" | "check_fs_ifree" | "check_fs_iused" => {
                files::space(name, args, &mut out)?
            }
            "check_file_test" => files::test(args, &mut out)?,
            "check_file_stat" => files::stat(args, &mut out)?,
            "check_file_contents" => files::contents(args, &mut out)?,
            "check_hw_physmem" => memory(arg(0), arg(2), &mut out)?,
            "check_hw_cpuinfo" => {
                let cpus = syntax::count(arg(2).or(arg(1)).context("sockets are not counted")?)?;
                out.set(&["host", "min_cpus"], cpus as i64);
                out.lose("only the threads are counted, and more of them pass");
            }
            "check_hw_eth" => {
                let path = format!("/sys/class/net/{}", device(arg(0))?);
                out.set(&["host", "files", &path], Table::new());
            }
            "check_hw_ib" => infiniband(arg(0), arg(1), &mut out)?,
            "check_ps_service" => self.service(args, &mut out)?,
            "check_cmd_status" => self.command(args, &mut out)?,
            "check_nv_healthmon"
            | "check_nvsmi_healthmon"
            | "check_gpu_count"
            | "check_nv_gpu_count"
            | "check_nvlink_status"
            | "check_gpu_clock_throttling" => {
                out.lose("the gpu check does that, with limits of its own")
            }
            "check_gpu_ecc" => out.lose(
                "the gpu check fails on uncorrectable errors, but the limits on corrected ones are lost",
            ),
            "check_gpu_xid" => out.lose("the kernel-log check does that"),
            "check_ib_link_flapping" => {
                out.lose("the network check does that, with limits of its own")
            }
            "check_nccl_allreduce" => {
                out.lose("the bandwidth check does that, with the profile's limit")
            }
            "check_nccl_allreduce_ib_loopback" => {
                bail!("set bandwidth.loopback = true, for the profile's limit")
            }
            "check_ps_daemon" => bail!("processes are not searched; list its unit in host.units"),
            "check_cmd_dmesg" => {
                bail!("the kernel-log check knows hardware faults, and takes no patterns")
            }
            _ => bail!("no equivalent; NHC can go on running it, as one of [commands]"),
        }
        Ok(out)
    }

    fn service(&mut self, args: &[String], out: &mut Translation) -> Result<()> {
        let options = Options::parse(args, "0SVcfkrsv", "Edemu")?;
        ensure!(
            options.among("skE").is_none(),
            "it is about a service that must not run, and units can only be required"
        );
        ensure!(options.among("0").is_none(), NOT_FATAL);
        let [name] = &options.rest[..] else {
            bail!("it does not name one service");
        };
        // With -m, NHC uses the name only as a label, unless it also starts the service.
        ensure!(
            options.among("m").is_none() || options.among("Scr").is_some(),
            "processes are not searched; list its unit in host.units"
        );
        ensure!(
            self.units.len() < MOST_UNITS || self.units.contains(name),
            "{MOST_UNITS} units are the most"
        );
        self.units.insert(name.clone());
        out.set(&["host", "units"], vec![&**name]);
        out.lose("systemd is asked about the unit, and no process is looked for");
        out.lose_actions(options.among("Scre"));
        Ok(())
    }

    fn command(&mut self, args: &[String], out: &mut Translation) -> Result<()> {
        let options = Options::parse(args, "", "rt")?;
        ensure!(
            options.last("r").is_none_or(|code| code == "0"),
            "a command passes only by exiting with 0"
        );
        let program = options.rest.first().context("it has no command")?;
        let file = program.rsplit('/').next().unwrap_or_default();
        let stem: String = file
            .chars()
            .take(50)
            .map(|c| if c.is_ascii_alphanumeric() { c } else { '_' })
            .collect();
        let name = self
            .commands
            .entry(options.rest.clone())
            .or_insert_with(|| {
                let count = self.programs.entry(stem.clone()).or_default();
                *count += 1;
                if *count == 1 {
                    stem
                } else {
                    format!("{stem}-{count}")
                }
            });
        out.set(&["commands", name, "run"], options.rest.clone());
        out.set(&["commands", name, "fail_codes"], vec![1, 2]);
        out.lose("only exit codes 1 and 2 fail the node, and other codes or a timeout are errors");
        if let Some(given) = options.last("t") {
            let given = syntax::count(given)?;
            let seconds = given.clamp(1, LONGEST_PASSIVE.0.as_secs());
            out.set(&["commands", name, "timeout"], format!("{seconds}s"));
            if seconds != given {
                out.lose(format!("its timeout is {seconds} s"));
            }
        }
        Ok(())
    }
}

fn device(name: Option<&str>) -> Result<&str> {
    let is_plain = |name: &&str| syntax::is_literal(name) && !name.contains('/');
    name.filter(is_plain)
        .context("it names no single device; list the ports in the profile's `networks`")
}

/// NHC adds its allowance to the node's memory before comparing, and a percentage refers to that
/// memory. So the minimum is lowered to match.
fn memory(least: Option<&str>, allowance: Option<&str>, out: &mut Translation) -> Result<()> {
    let (least, allowance) = (
        syntax::kibibytes(least.unwrap_or("0"))?,
        allowance.unwrap_or("0"),
    );
    let kibibytes = match syntax::percent(allowance)? {
        Some(share) => least * 100 / (100 + share),
        None => least.saturating_sub(syntax::kibibytes(allowance)?),
    };
    ensure!(
        kibibytes >= 1024,
        "it has no minimum, and there is no maximum here"
    );
    out.set(
        &["host", "min_memory"],
        Size(kibibytes >> 10 << 20).written(),
    );
    out.lose("more memory than the maximum passes");
    Ok(())
}

/// Checks the port's files in /sys. Using `networks` would need a profile, which also states the
/// nodes' GPUs, and NHC's line says nothing of those.
fn infiniband(rate: Option<&str>, port: Option<&str>, out: &mut Translation) -> Result<()> {
    let port = device(port)?;
    let (device, number) = port.split_once(':').unwrap_or((port, "1"));
    let path = |file| format!("/sys/class/infiniband/{device}/ports/{number}/{file}");
    out.set(&["host", "files", &path("state"), "contains"], "ACTIVE");
    if let Some(rate) = rate {
        ensure!(
            rate.parse::<f64>().is_ok(),
            "{rate:?} is not a rate in Gb/s"
        );
        out.set(
            &["host", "files", &path("rate"), "contains"],
            format!("{rate} Gb/sec"),
        );
    }
    Ok(())
}
