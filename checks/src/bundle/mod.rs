//! The bundle: what a vendor's ticket needs, as one .tar.gz file.

mod collect;
pub mod gpus;
pub mod scrub;
mod summary;

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
pub use collect::identify;
use flate2::Compression;
use flate2::write::GzEncoder;
use gpuwarden_host::{node, store, trust};
use gpuwarden_policy::config::Config;
use gpuwarden_policy::record::Record;
use gpuwarden_policy::text::timestamp;

const ENDING: &str = ".tar.gz";

pub struct Bundle {
    /// Also the name of the folder in the archive.
    pub name: String,
    pub summary: String,
    /// What could not be collected, and why.
    pub gaps: Vec<String>,
    files: Vec<(&'static str, String)>,
}

impl Bundle {
    /// A part that fails is named in the summary, since a broken node is the usual case.
    pub fn collect(config: &Config, node: &str, record: &Record, with_bug_report: bool) -> Bundle {
        let parts = collect::parts(config, record, with_bug_report);
        let summary = summary::write(node, record, &parts, node::now());
        let time = timestamp(node::now()).replace(['-', ':'], "");
        let mut files = vec![("summary.txt", summary.clone())];
        files.extend(parts.files);
        Bundle {
            name: format!("gpuwarden-{node}-{time}"),
            summary,
            gaps: parts.gaps,
            files,
        }
    }

    pub fn file_name(&self) -> String {
        format!("{}{ENDING}", self.name)
    }

    /// Only its owner can read the file, and it appears whole or not at all.
    pub fn write(&self, path: &Path) -> Result<()> {
        let attempt = || {
            let path = std::path::absolute(path)?;
            let is_special = path.symlink_metadata().is_ok_and(|found| !found.is_file());
            ensure!(!is_special, "it exists, and is not a plain file");
            let folder = path.parent().context("it is not in a folder")?;
            let draft = tempfile::Builder::new()
                .prefix(&format!(".{}", self.name))
                .tempfile_in(folder)?;
            let mut archive = tar::Builder::new(GzEncoder::new(draft, Compression::default()));
            for (name, text) in &self.files {
                let mut header = tar::Header::new_gnu();
                header.set_size(text.len() as u64);
                header.set_mode(0o600);
                header.set_mtime(node::now());
                archive.append_data(
                    &mut header,
                    format!("{}/{name}", self.name),
                    text.as_bytes(),
                )?;
            }
            let draft = archive.into_inner()?.finish()?;
            // A reboot may follow at once.
            draft.as_file().sync_all()?;
            draft.persist(&path)?;
            Ok(())
        };
        attempt().with_context(|| format!("cannot write {}", path.display()))
    }
}

/// Writes a bundle into `bundle.dir`, and removes this node's oldest beyond `bundle.max_size`.
/// Returns its path and its [`Bundle::gaps`].
pub fn keep(
    config: &Config,
    node: &str,
    record: &Record,
    with_bug_report: bool,
) -> Result<(PathBuf, Vec<String>)> {
    let settings = &config.settings.bundle;
    let folder = &settings.dir.0;
    if let Some(parent) = folder.parent() {
        fs::create_dir_all(parent).with_context(|| format!("cannot make {}", parent.display()))?;
    }
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)
        .with_context(|| format!("cannot make {}", folder.display()))?;
    trust::require(folder)?;
    let bundle = Bundle::collect(config, node, record, with_bug_report);
    let path = folder.join(bundle.file_name());
    bundle.write(&path)?;

    // Other nodes may share the folder, and another's name may begin with this one's.
    let start = format!("gpuwarden-{node}-");
    let rest_of = |path: &Path| {
        Some(
            node::last_name(path)
                .trim_start_matches('.')
                .strip_prefix(&start)?
                .to_owned(),
        )
    };
    let mut total = 0;
    for old in node::entries(folder).iter().rev() {
        let Some(rest) = rest_of(old).filter(|rest| !rest.contains('-')) else {
            continue;
        };
        total += old.metadata().map_or(0, |found| found.len());
        let is_draft = !rest.ends_with(ENDING) && node::last_name(old).starts_with('.');
        let is_in_use = *old == path || record.bundles().iter().any(|own| old == Path::new(own));
        if !is_in_use && (is_draft || (total > settings.max_size.0 && rest.ends_with(ENDING))) {
            store::remove(old)?;
        }
    }
    Ok((path, bundle.gaps))
}
