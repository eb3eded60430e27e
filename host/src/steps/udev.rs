//! udev, whose rules load and remove modules and start units some time after a module comes or goes.

use std::path::Path;

use crate::command::Programs;
use crate::log;

/// Waits until udev has acted on all that has happened. Ubuntu's rule for a driver that has gone
/// would otherwise unload the one that we load next.
///
/// A queue that does not empty may be stuck on any other device, so it is only worth a warning:
/// the caller still reads its result back.
pub fn settle(programs: &Programs) {
    if Path::new("/run/udev/control").exists()
        && let Err(error) = programs.run("udevadm", &["settle", "--timeout=60"])
    {
        log::warning(error);
    }
}
