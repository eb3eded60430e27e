//! What a file must be like: its type, owner, permissions, age and contents.

use std::fmt;
use std::time::Duration;

use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use gpuwarden_policy::units::Span;
use serde::{Deserialize, Deserializer, Serialize, de};

use super::{Patterns, finding};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub r#type: Option<FileKind>,
    /// The path itself is a symbolic link. Every other key is about its target.
    pub link: bool,
    #[serde(deserialize_with = "octal")]
    pub mode: Option<u32>,
    /// Bits that the mode must have, whatever the others are.
    #[serde(deserialize_with = "octal")]
    pub mode_includes: Option<u32>,
    /// What root must be able to do with it: any of `r`, `w` and `x`.
    #[serde(deserialize_with = "permissions")]
    pub access: String,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub user: Option<String>,
    pub group: Option<String>,
    pub major: Option<u32>,
    pub minor: Option<u32>,
    pub not_empty: bool,
    /// Both are about the time since it was last written to.
    pub min_age: Option<Span>,
    pub max_age: Option<Span>,
    pub contains: Option<String>,
    pub matches: Patterns,
    /// It must not exist, like /etc/nologin.
    pub absent: bool,
    pub skip: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FileKind {
    #[default]
    File,
    Directory,
    /// Either of the next two.
    Device,
    CharDevice,
    BlockDevice,
    Socket,
    Pipe,
}

impl FileKind {
    fn covers(self, own: FileKind) -> bool {
        use FileKind::*;
        self == own || (self == Device && matches!(own, CharDevice | BlockDevice))
    }
}

impl fmt::Display for FileKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            FileKind::CharDevice => f.write_str("character device"),
            FileKind::BlockDevice => f.write_str("block device"),
            _ => f.write_str(&format!("{self:?}").to_lowercase()),
        }
    }
}

/// Reads a file mode. It must be a string, because TOML would read a bare 644 as decimal.
fn octal<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u32>, D::Error> {
    let value = toml::Value::deserialize(input)?;
    let mode = value
        .as_str()
        .and_then(|text| u32::from_str_radix(text, 8).ok());
    let wrong = || de::Error::custom("a mode is octal digits in quotes, like \"0644\"");
    mode.filter(|mode| *mode <= 0o7777)
        .map(Some)
        .ok_or_else(wrong)
}

fn permissions<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    let letters = String::deserialize(input)?;
    match letters.chars().all(|letter| "rwx".contains(letter)) {
        true => Ok(letters),
        false => Err(de::Error::custom(
            "access is any of r, w and x, like \"rw\"",
        )),
    }
}

/// What the child must find out beyond the file's metadata.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileQuery {
    pub text: Option<String>,
    pub matches: Patterns,
    pub access: String,
    pub link: bool,
    pub user: Option<String>,
    pub group: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FileFacts {
    pub kind: FileKind,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    /// The major and minor number of a device.
    pub device: (u32, u32),
    pub size: u64,
    /// In seconds. It is 0 for a time in the future.
    pub age: u64,
    /// The rest answer the [`FileQuery`].
    pub has_text: bool,
    pub mismatch: Option<String>,
    pub denied: String,
    pub is_link: bool,
    pub named_uid: Option<u32>,
    pub named_gid: Option<u32>,
}

impl File {
    pub(super) fn query(&self) -> FileQuery {
        FileQuery {
            text: self.contains.clone(),
            matches: self.matches.clone(),
            access: self.access.clone(),
            link: self.link,
            user: self.user.clone(),
            group: self.group.clone(),
        }
    }

    fn complaint(&self, own: &FileFacts) -> Option<String> {
        let &FileFacts { kind, mode, .. } = own;
        let other =
            |wanted: &[Option<u32>], own| wanted.iter().flatten().copied().find(|n| *n != own);
        let age = Span(Duration::from_secs(own.age));
        Some(if self.absent {
            "exists".to_owned()
        } else if let Some(wanted) = self.r#type.filter(|wanted| !wanted.covers(kind)) {
            format!("is a {kind}, expected a {wanted}")
        } else if self.link && !own.is_link {
            "is not a symbolic link".to_owned()
        } else if let Some(wanted) = other(&[self.mode], mode) {
            format!("has mode {mode:04o}, expected {wanted:04o}")
        } else if let Some(bits) = self.mode_includes.filter(|bits| mode & bits != *bits) {
            format!("has mode {mode:04o}, expected at least {bits:04o}")
        } else if !own.denied.is_empty() {
            format!("denies root the access {:?}", own.denied)
        } else if let Some(wanted) = other(&[self.uid, own.named_uid], own.uid) {
            format!("belongs to uid {}, expected {wanted}", own.uid)
        } else if let Some(wanted) = other(&[self.gid, own.named_gid], own.gid) {
            format!("belongs to gid {}, expected {wanted}", own.gid)
        } else if let Some(wanted) = other(&[self.major], own.device.0) {
            format!("has major number {}, expected {wanted}", own.device.0)
        } else if let Some(wanted) = other(&[self.minor], own.device.1) {
            format!("has minor number {}, expected {wanted}", own.device.1)
        } else if self.not_empty && own.size == 0 {
            "is empty".to_owned()
        } else if let Some(most) = self.max_age.filter(|most| age > *most) {
            format!("was last written {age} ago, limit {most}")
        } else if let Some(least) = self.min_age.filter(|least| age < *least) {
            format!("was last written {age} ago, expected at least {least}")
        } else if let Some(text) = self.contains.as_ref().filter(|_| !own.has_text) {
            format!("does not contain {text:?}")
        } else {
            format!("has {}", own.mismatch.as_ref()?)
        })
    }

    /// `facts` is `None` for a file that does not exist.
    pub(super) fn judge(&self, facts: Option<&FileFacts>) -> Finding {
        const ADVICE: Advice = Advice::software(
            Remedy::None,
            "Run your configuration management, or correct host.files.",
        );
        let fail = |code, message: &str| finding(Verdict::Fail, code, message).diagnose(ADVICE);
        match facts.map(|facts| (facts.kind, self.complaint(facts))) {
            None if self.absent => finding(Verdict::Pass, "file-ok", "does not exist"),
            None => fail("file-missing", "does not exist"),
            Some((_, Some(wrong))) => fail("file-wrong", &wrong),
            Some((kind, None)) => finding(Verdict::Pass, "file-ok", format!("is a {kind}")),
        }
    }
}
