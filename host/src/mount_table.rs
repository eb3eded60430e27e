//! The lines of /proc/self/mountinfo.

/// One line. Its paths and options are still [escaped](unescaped).
pub struct Mount<'a> {
    pub id: &'a str,
    pub parent: &'a str,
    /// "259:3", which all mounts of one file system share.
    pub number: &'a str,
    pub point: &'a str,
    /// The options of this mount.
    pub options: &'a str,
    pub kind: &'a str,
    pub source: &'a str,
    /// The options of the file system.
    pub shared: &'a str,
}

impl<'a> Mount<'a> {
    fn parse(line: &'a str) -> Option<Mount<'a>> {
        let mut words = line.split(' ');
        let (id, parent, number) = (words.next()?, words.next()?, words.next()?);
        let (point, options) = (words.nth(1)?, words.next()?);
        words.find(|word| *word == "-")?;
        Some(Mount {
            id,
            parent,
            number,
            point,
            options,
            kind: words.next()?,
            source: words.next()?,
            shared: words.next()?,
        })
    }
}

/// From the oldest.
pub fn mounts(mountinfo: &str) -> impl DoubleEndedIterator<Item = Mount<'_>> {
    mountinfo.split('\n').filter_map(Mount::parse)
}

/// Decodes octal escapes such as `\040`. Which bytes the kernel escapes depends on the field and on
/// its release, so all are decoded.
pub fn unescaped(word: &str) -> String {
    let mut parts = word.split('\\');
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        let code = part.get(..3).filter(|code| !code.starts_with('+'));
        match code.and_then(|code| u8::from_str_radix(code, 8).ok()) {
            Some(byte) => bytes.extend([&[byte], &part.as_bytes()[3..]].concat()),
            None => bytes.extend([b"\\", part.as_bytes()].concat()),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
