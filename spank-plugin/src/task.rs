//! The hook at a task's start. Only here can the plugin fail a job and say why without draining the
//! node.

use gpuwarden_policy::notice::Notice;
use gpuwarden_policy::paths;

use crate::ffi::{self, Spank};
use crate::{Failed, Outcome};

pub fn deliver_notice(spank: &Spank) -> Outcome {
    let Some(path) = spank.job_id().map(paths::notice) else {
        return Ok(());
    };
    let Some(notice) = std::fs::read(&path).ok().and_then(|b| Notice::decode(&b)) else {
        return Ok(());
    };
    let speaks_for_node = spank.task_index() == Some(0);
    if notice.refused {
        if speaks_for_node {
            ffi::error(&notice.message);
        }
        return Err(Failed);
    }
    // A confirmation is printed only once, by the first step on the first node.
    if speaks_for_node && std::fs::remove_file(&path).is_ok() && spank.node_index() == Some(0) {
        notice.message.lines().for_each(ffi::tell);
    }
    Ok(())
}
