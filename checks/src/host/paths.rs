//! The checks that touch a file system, and so may hang.

use std::path::{Path, PathBuf};

use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use gpuwarden_policy::units::Size;
use gpuwarden_policy::values::AbsolutePath;
use serde::{Deserialize, Serialize};

use super::{FileFacts, FileQuery, Floor, Mount, Mounted, Settings, Space, finding};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PathQuery {
    Mount { path: PathBuf, write: bool },
    Space { path: PathBuf },
    File { path: PathBuf, query: FileQuery },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Mount(Option<Mounted>),
    /// Each pair is the amount that is free for users, and the total.
    Space {
        bytes: (u64, u64),
        inodes: (u64, u64),
    },
    File(FileFacts),
    Missing,
    /// Root is refused, as by an NFS server that squashes it, the file is too large to search, or
    /// its owner's name is unknown.
    CannotTell(String),
    Broken(String),
    Hung,
}

impl PathQuery {
    pub fn path(&self) -> &Path {
        let (PathQuery::Mount { path, .. }
        | PathQuery::Space { path }
        | PathQuery::File { path, .. }) = self;
        path
    }
}

impl Settings {
    pub fn questions(&self) -> Vec<PathQuery> {
        let mounts = self.mounts.iter().filter(|(_, mount)| !mount.skip);
        let mounts = mounts.map(|(path, mount)| PathQuery::Mount {
            path: path.0.clone(),
            write: mount.write_test && !mount.read_only,
        });
        let space = self.space.iter().filter(|(_, space)| !space.skip);
        let space = space.map(|(path, _)| PathQuery::Space {
            path: path.0.clone(),
        });
        let files = self.files.iter().filter(|(_, file)| !file.skip);
        let files = files.map(|(path, file)| PathQuery::File {
            path: path.0.clone(),
            query: file.query(),
        });
        mounts.chain(space).chain(files).collect()
    }
}

fn fail(code: &str, message: impl AsRef<str>, advice: Advice) -> Finding {
    finding(Verdict::Fail, code, message).diagnose(advice)
}

/// `question` must come from [`Settings::questions`] of the same settings.
pub fn judge_path(settings: &Settings, question: &PathQuery, answer: &Answer) -> Finding {
    const SERVER: Advice =
        Advice::peer("Check its server or disk and the kernel log, then remount it or reboot.");
    let path = AbsolutePath(question.path().to_owned());
    let found = match (question, answer) {
        (_, Answer::Hung) => fail(
            "not-answering",
            format!("did not answer in {}", settings.timeout),
            SERVER,
        ),
        (_, Answer::Broken(why)) => fail(
            "io-error",
            format!("is not usable: {why}"),
            Advice::unknown(Remedy::None, SERVER.text),
        ),
        (_, Answer::CannotTell(why)) => finding(
            Verdict::Error,
            "cannot-tell",
            format!("cannot be checked: {why}"),
        )
        .diagnose(Advice::config(
            "Check another path, or leave out the key that needs this, such as write_test or contains.",
        )),
        (PathQuery::Mount { .. }, Answer::Mount(Some(mounted))) => {
            judge_mount(&settings.mounts[&path], mounted)
        }
        (PathQuery::Mount { .. }, _) => fail(
            "not-mounted",
            "is not mounted",
            Advice::software(
                Remedy::None,
                "Mount it; `journalctl -b` may say why it failed.",
            ),
        ),
        (PathQuery::Space { .. }, Answer::Space { bytes, inodes }) => {
            judge_space(&settings.space[&path], *bytes, *inodes)
        }
        (PathQuery::Space { .. }, _) => finding(Verdict::Error, "cannot-tell", "does not exist")
            .diagnose(Advice::config(
                "Correct the path in host.space, or list it in host.mounts or host.files too.",
            )),
        (PathQuery::File { .. }, Answer::File(facts)) => settings.files[&path].judge(Some(facts)),
(PathQuery::File { .. }, _) => settings.files[&path].judge(None),
    };
    found.about(path.0.to_string_lossy())
}

fn judge_mount(wanted: &Mount, mounted: &Mounted) -> Finding {
    let Mounted {
        kind,
        source,
        read_only,
        options,
    } = mounted;
    let is_kind =
        |wanted: &String| wanted.eq_ignore_ascii_case(kind) || (wanted == "nfs" && kind == "nfs4");
    let is_source = |wanted: &String| wanted.trim_end_matches('/') == source.trim_end_matches('/');
    let message = format!("is {kind} from {source}");
    let wrong = (wanted.r#type.as_ref().filter(|k| !is_kind(k)))
        .or(wanted.source.as_ref().filter(|s| !is_source(s)));
    let unmet = (wanted.type_matches.unmet([&**kind].into_iter()))
        .or(wanted.source_matches.unmet([&**source].into_iter()));
    let unmet = unmet.map(|pattern| match pattern.is_negated() {
        true => format!("anything but {pattern}"),
        false => pattern.to_string(),
    });
    const ADVICE: Advice = Advice::software(
        Remedy::None,
        "Mount the right file system, or correct host.mounts.",
    );
    if let Some(wanted) = wrong.or(unmet.as_ref()) {
        fail(
            "wrong-mount",
            format!("{message}, expected {wanted}"),
            ADVICE,
        )
    } else if *read_only && !wanted.read_only {
        let advice =
            "Look for I/O errors in the kernel log. If it is meant to be, set read_only = true.";
        fail(
            "read-only",
            "is mounted read-only",
            Advice::unknown(Remedy::Reboot, advice),
        )
    } else if let Some(pattern) = wanted.options.unmet(options.split(',').chain([&**options])) {
        let word = if pattern.is_negated() {
            "with"
        } else {
            "without"
        };
        fail(
            "wrong-mount",
            format!("is mounted {word} the option {pattern}"),
            ADVICE,
        )
    } else {
        finding(Verdict::Pass, "mounted", message)
    }
}

fn judge_space(wanted: &Space, bytes: (u64, u64), inodes: (u64, u64)) -> Finding {
    const ADVICE: Advice = Advice::software(Remedy::None, "Remove what earlier jobs left there.");
    fn is_below<T>(
        floor: &Floor<T>,
        amount: impl Fn(&T) -> u64,
        (free, total): (u64, u64),
    ) -> bool {
        match floor {
            Floor::Amount(least) => free < amount(least),
            Floor::Percent(percent) => (free as f64) < total as f64 * percent / 100.0,
        }
    }
    let free = format!("has {} free of {}", Size(bytes.0), Size(bytes.1));
    // Btrfs and others make inodes as needed, and report none at all.
    let few_inodes = |floor: &Floor<u64>| inodes.1 > 0 && is_below(floor, |n| *n, inodes);
    if wanted.min_free.is_none() && wanted.min_free_inodes.is_none() {
        let advice = Advice::config("Give it min_free or min_free_inodes in host.space.");
        finding(Verdict::Error, "cannot-tell", "has no limit").diagnose(advice)
    } else if let Some(floor) = wanted
        .min_free
        .filter(|floor| is_below(floor, |size| size.0, bytes))
    {
        fail("low-space", format!("{free}, limit {floor}"), ADVICE)
    } else if let Some(floor) = wanted.min_free_inodes.filter(few_inodes) {
        let message = format!(
            "has {} inodes free of {}, limit {floor}",
            inodes.0, inodes.1
        );
        fail("low-inodes", message, ADVICE)
    } else {
        finding(Verdict::Pass, "enough-space", free)
    }
}
