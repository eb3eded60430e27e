//! In sbatch, salloc and srun: asking for the whole node on an nvperf job's behalf.

use std::sync::Mutex;

use gpuwarden_policy::submission::{Amendment, Client, amend};

use crate::Outcome;
use crate::ffi::{self, Spank};

static PENDING: Mutex<Option<(Client, Amendment)>> = Mutex::new(None);

/// Adds `--exclusive` through its environment variable, which works only before the client has read
/// its options.
pub fn before_options(spank: &Spank) -> Outcome {
    let named = || Client::named(std::env::current_exe().ok()?.file_name()?.to_str()?);
    let Some(client) = spank.is_client().then(named).flatten() else {
        return Ok(());
    };
    let args = std::env::args_os().skip(1);
    let args: Vec<String> = args.map(|arg| arg.to_string_lossy().into_owned()).collect();
    let amendment = amend(client, &spank.args.whole_node, &args, |name| {
        std::env::var(name).ok()
    });
    if amendment.whole_node {
        spank.set_client_variable(&client.variable("EXCLUSIVE"), Some("exclusive"));
    }
    if let Ok(mut pending) = PENDING.lock() {
        *pending = Some((client, amendment));
    }
    Ok(())
}

pub fn after_options(spank: &Spank) -> Outcome {
    if let Some((client, amendment)) = PENDING.lock().ok().and_then(|mut p| p.take()) {
        // The job inherits the environment, and what it submits must not become exclusive.
        if amendment.whole_node {
            spank.set_client_variable(&client.variable("EXCLUSIVE"), None);
        }
        for note in amendment.notes {
            ffi::tell(&format!("gpuwarden: {note}"));
        }
        // srun would otherwise give the step one CPU for each task, whatever the job holds.
        if amendment.whole_node && client == Client::Srun && !ffi::undo_implied_exact() {
            ffi::tell(
                "gpuwarden: with --exclusive each task gets one CPU; ask for more with --cpus-per-task",
            );
        }
    }
    Ok(())
}
