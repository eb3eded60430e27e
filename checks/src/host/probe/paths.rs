//! Looking at paths. A file system can hang, so this runs in the child.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::sync::LazyLock;

use gpuwarden_host::node;
use rustix::fs::{Access, Mode, OFlags, major, minor, statvfs};
use rustix::io::Errno;

use crate::host::accounts::id_of;
use crate::host::{Answer, FileFacts, FileKind, FileQuery, PathQuery, mounted_at};

const MOUNTINFO: &str = "/proc/self/mountinfo";
const LARGEST_SEARCHED: u64 = 16 << 20;

pub fn answer(question: &PathQuery) -> Answer {
    let answer = match question {
        PathQuery::Mount { path, write } => mount(path, *write),
        PathQuery::Space { path } => space(path),
        PathQuery::File { path, query } => file(path, query),
    };
    answer.unwrap_or_else(|error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => Answer::Missing,
        ErrorKind::PermissionDenied | ErrorKind::FileTooLarge => {
            Answer::CannotTell(error.to_string())
        }
        _ => Answer::Broken(error.to_string()),
    })
}

fn mount(path: &Path, write: bool) -> io::Result<Answer> {
    // Unlike stat, statvfs asks the server, and triggers an automount.
    statvfs(path)?;
    let real = path.canonicalize()?;
    let find = |table: &[u8]| mounted_at(&String::from_utf8_lossy(table), &real.to_string_lossy());
    // The mount table is slow to read, so it is read again only if the path is not in the first copy.
    static FIRST_TABLE: LazyLock<Vec<u8>> =
        LazyLock::new(|| fs::read(MOUNTINFO).unwrap_or_default());
    let mounted = match find(&FIRST_TABLE) {
        None => find(&fs::read(MOUNTINFO)?),
        known => known,
    };
    if write && mounted.as_ref().is_some_and(|mounted| !mounted.read_only) {
        let mut file = tempfile::tempfile_in(path)?;
        file.write_all(b"gpuwarden\n")?;
        file.sync_data()?;
    }
    Ok(Answer::Mount(mounted))
}

fn space(path: &Path) -> io::Result<Answer> {
    let found = statvfs(path)?;
    let bytes = |blocks: u64| blocks.saturating_mul(found.f_frsize);
    Ok(Answer::Space {
        bytes: (bytes(found.f_bavail), bytes(found.f_blocks)),
        inodes: (found.f_favail, found.f_files),
    })
}

fn file(path: &Path, query: &FileQuery) -> io::Result<Answer> {
    let metadata = path.metadata()?;
    let id = |database, name: &Option<String>| {
        name.as_ref().map(|name| id_of(database, name)).transpose()
    };
    let (named_uid, named_gid) = match (id("passwd", &query.user), id("group", &query.group)) {
        (Ok(uid), Ok(gid)) => (uid, gid),
        (Err(why), _) | (_, Err(why)) => return Ok(Answer::CannotTell(why.to_string())),
    };
    let mut facts = FileFacts {
        kind: match metadata.file_type() {
            kind if kind.is_file() => FileKind::File,
            kind if kind.is_dir() => FileKind::Directory,
            kind if kind.is_socket() => FileKind::Socket,
            kind if kind.is_fifo() => FileKind::Pipe,
            kind if kind.is_block_device() => FileKind::BlockDevice,
            _ => FileKind::CharDevice,
        },
        mode: metadata.mode() & 0o7777,
        uid: metadata.uid(),
        gid: metadata.gid(),
        device: (major(metadata.rdev()), minor(metadata.rdev())),
        size: metadata.len(),
        age: node::now().saturating_sub(metadata.mtime().try_into().unwrap_or(0)),
        denied: denied(path, &query.access)?,
        is_link: query.link && path.is_symlink(),
        named_uid,
        named_gid,
        ..FileFacts::default()
    };
    if query.text.is_some() || !query.matches.is_empty() {
        search(path, query, &mut facts)?;
    }
    Ok(Answer::File(facts))
}

fn denied(path: &Path, letters: &str) -> io::Result<String> {
    let mut denied = String::new();
    for letter in letters.chars() {
        let access = match letter {
            'r' => Access::READ_OK,
            'w' => Access::WRITE_OK,
            _ => Access::EXEC_OK,
        };
        match rustix::fs::access(path, access) {
            Err(Errno::ACCESS | Errno::PERM | Errno::ROFS) => denied.push(letter),
            outcome => outcome?,
        }
    }
    Ok(denied)
}

/// Only a plain file is read, since reading a device or a pipe can change it.
fn search(path: &Path, query: &FileQuery, facts: &mut FileFacts) -> io::Result<()> {
    let mut bytes = Vec::with_capacity(facts.size.min(LARGEST_SEARCHED) as usize + 1);
    if facts.kind == FileKind::File {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
        file.take(LARGEST_SEARCHED).read_to_end(&mut bytes)?;
    }
    let is_in = |text: &String| memchr::memmem::find(&bytes, text.as_bytes()).is_some();
    facts.has_text = query.text.as_ref().is_none_or(is_in);
    let text = String::from_utf8_lossy(&bytes);
    facts.mismatch = query.matches.complaint(text.lines().map(str::trim));
    let may_forbid = query.matches.0.iter().any(|pattern| pattern.is_negated());
    let rest_matters = !facts.has_text || facts.mismatch.is_some() || may_forbid;
    if rest_matters && bytes.len() as u64 == LARGEST_SEARCHED {
        let why = format!("only its first {} MiB are searched", LARGEST_SEARCHED >> 20);
        return Err(io::Error::new(ErrorKind::FileTooLarge, why));
    }
    Ok(())
}
