//! Translates one of NHC's checks into config keys. Any part with no equivalent is left out, with a
//! note.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use toml::{Table, Value};

use super::processes::OTHER_SCHEDULER;
use super::{commands, files, hardware, processes, syntax};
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

    /// Has a warning fail the node, as NHC's line does. `word` is its code or its subject.
    pub fn fail_on(&mut self, word: &str) {
        self.set(&["drain", "fail_on"], vec![format!("host:{word}")]);
        self.lose(format!(
            "a user can cause this, so it fails the node only because drain.fail_on lists host:{word}"
        ));
    }

    pub fn lose_actions(&mut self, options: Option<String>) {
        self.losses
            .extend(options.map(|options| format!("gpuwarden repairs nothing ({options})")));
    }
}

const MOST_NAMES: usize = 250;

pub const NOT_FATAL: &str = "with -0 it never fails a node, and here it would";

/// The names of commands and processes. Lines that ask for the same thing share a name.
#[derive(Default)]
pub struct Names {
    given: HashMap<(&'static str, String), String>,
}

impl Names {
    /// `stem`, or `stem-2` and so on if that stands for something other than `thing` in the table.
    pub fn of(&mut self, table: &'static str, stem: &str, thing: String) -> Result<String> {
        let key = (table, thing);
        if let Some(name) = self.given.get(&key) {
            return Ok(name.clone());
        }
        let taken = self.given.iter().filter(|((own, _), _)| *own == table);
        let taken = Vec::from_iter(taken.map(|(_, name)| name));
        ensure!(
            taken.len() < MOST_NAMES,
            "{MOST_NAMES} {table} are the most"
        );
        let mut name = stem.to_owned();
        for number in 2.. {
            if !taken.contains(&&name) {
                break;
            }
            name = format!("{stem}-{number}");
        }
        self.given.insert(key, name.clone());
        Ok(name)
    }
}

#[derive(Default)]
pub struct Translator {
    names: Names,
}

impl Translator {
    /// The error says why there is no translation.
    pub fn translate(&mut self, check: &str) -> Result<Translation> {
        let first = check.split_whitespace().next().unwrap_or_default();
        if first == "export" || first.contains('=') {
            return variable(check);
        }
        ensure!(!check.contains("PBS_SERVER_HOME"), OTHER_SCHEDULER);
        let words = match first {
            "check_ps_loadavg" => syntax::words(&hardware::without_arithmetic(check))?,
            _ => syntax::words(check)?,
        };
        let (name, args) = words.split_first().context("it has no check")?;
        let (mut out, names) = (Translation::default(), &mut self.names);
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
            "check_hw_physmem" => hardware::total("memory", args, &mut out)?,
            "check_hw_swap" => hardware::total("swap", args, &mut out)?,
            "check_hw_mem" => hardware::total("memory_and_swap", args, &mut out)?,
            "check_hw_physmem_free" => hardware::free("memory", args, &mut out)?,
            "check_hw_swap_free" => hardware::free("swap", args, &mut out)?,
            "check_hw_mem_free" => hardware::free("memory_and_swap", args, &mut out)?,
            "check_hw_cpuinfo" => hardware::cpus(args, &mut out)?,
            "check_hw_eth" => hardware::ethernet(args, &mut out)?,
            "check_hw_ib" => hardware::infiniband(args, &mut out)?,
            "check_dmi_data_match" => hardware::dmi(args, &mut out)?,
            "check_dmi_raw_data_match" => {
                let pattern = hardware::dmi_pattern(args, false)?;
                commands::add(vec!["dmidecode".into()], 0, vec![&pattern], names, &mut out)?;
            }
            "check_ps_loadavg" => hardware::load(args, &mut out)?,
            "check_ps_service" => processes::service(args, names, &mut out)?,
            "check_ps_daemon" => processes::listed(true, args, names, &mut out)?,
            "check_ps_blacklist" => processes::listed(false, args, names, &mut out)?,
            "check_ps_unauth_users" => {
                processes::strays("without_job", "stray-process", args, &mut out)?
            }
            "check_ps_userproc_lineage" => {
                processes::strays("outside_job", "process-outside-job", args, &mut out)?
            }
            "check_cmd_status" => commands::command(args, "Crt", names, &mut out)?,
            "check_cmd_output" => commands::command(args, "CMOemrt", names, &mut out)?,
            "check_hw_mcelog" => out.lose(
                "the kernel-log check reads machine checks, without mcelog's daemon or its limits",
            ),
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
            "check_hw_gm" => bail!("it is about Myrinet, which no GPU node has"),
            "check_moab_sched" | "check_moab_rm" | "check_moab_torque" => bail!(OTHER_SCHEDULER),
            "check_ps_cpu" | "check_ps_mem" | "check_ps_physmem" | "check_ps_time" => bail!(
                "a job may use all that Slurm gave it, and host.strays finds the processes outside jobs"
            ),
            "check_cmd_dmesg" => {
                bail!("the kernel-log check knows hardware faults, and takes no patterns")
            }
            _ => bail!("no equivalent; NHC can go on running it, as one of [commands]"),
        }
        Ok(out)
    }
}

/// A line that sets one of NHC's variables.
fn variable(line: &str) -> Result<Translation> {
    let words = syntax::words(line).unwrap_or_default();
    let words = Vec::from_iter(words.iter().filter(|word| *word != "export"));
    let setting = words.first().and_then(|word| word.split_once('='));
    let mut out = Translation::default();
    match setting.filter(|_| words.len() == 1) {
        Some(("NHC_AUTH_USERS", users)) => {
            let users = Vec::from_iter(users.split_whitespace());
            out.set(&["host", "strays", "ignore_users"], users);
        }
        Some(("MARK_OFFLINE", _)) => bail!("drain.dry_run says whether nodes are drained"),
        Some(("TIMEOUT", _)) => bail!("each check has its own timeout, such as host.timeout"),
        _ => {
            bail!("NHC's variables have no effect here, and a command gets only those in its `env`")
        }
    }
    Ok(out)
}
