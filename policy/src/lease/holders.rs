//! Which of the processes that have the driver open would still have it once our units are stopped.

/// What a process was started by, as far as its cgroup tells.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// One of the system's services. A user's own units do not count, as they may have any name.
    Service(String),
    /// A job or a login session.
    User,
    /// A container, for instance, which Docker takes out of the unit that asked for it.
    Unknown,
}

impl Origin {
    /// Reads the text of /proc/PID/cgroup. `of_init` is the same file of PID 1.
    pub fn of(cgroups: &str, of_init: &str) -> Origin {
        let path = systemd_path(cgroups);
        let unit = unit_in(path);
        // In a container that a service started, every process is in that service.
        if unit == unit_in(systemd_path(of_init)) {
            return Origin::Unknown;
        }
        match unit {
            _ if path.starts_with("/user.slice/") => Origin::User,
            Some(unit) if unit.ends_with("slurmstepd.scope") => Origin::User,
            Some(unit) if unit.ends_with(".service") => Origin::Service(unit.to_owned()),
            _ => Origin::Unknown,
        }
    }

    pub fn service(&self) -> Option<&str> {
        match self {
            Origin::Service(unit) => Some(unit),
            _ => None,
        }
    }
}

/// Under cgroup v1 systemd has a hierarchy of its own, which is listed before the unified one.
fn systemd_path(cgroups: &str) -> &str {
    let path = |line| match Vec::from_iter(str::splitn(line, 3, ':'))[..] {
        [_, "" | "name=systemd", path] => Some(path),
        _ => None,
    };
    cgroups.lines().find_map(path).unwrap_or_default()
}

/// The outermost unit in a cgroup path. Deeper names are ignored, as a unit can choose them freely.
fn unit_in(path: &str) -> Option<&str> {
    path.split('/')
        .skip(1)
        .find(|part| !part.ends_with(".slice"))
}

/// The processes that will still hold the driver after the `running` units are stopped. If one of
/// those units has no visible holder, a process of unknown origin may be its container, and so is
/// not counted.
pub fn remaining_holders<'a, Holder>(
    holders: &'a [Holder],
    origin: impl Fn(&Holder) -> &Origin,
    running: &[&str],
) -> Vec<&'a Holder> {
    let shows_holder = |unit: &&str| holders.iter().any(|h| origin(h).service() == Some(unit));
    let all_are_seen = running.iter().all(shows_holder);
    let is_stranger = |holder: &&Holder| match origin(holder) {
        Origin::Service(unit) => !running.contains(&unit.as_str()),
        Origin::User => true,
        Origin::Unknown => all_are_seen,
    };
    holders.iter().filter(is_stranger).collect()
}
