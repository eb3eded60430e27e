//! NHC's checks of file systems and files.

use anyhow::{Context, Result, bail, ensure};
use gpuwarden_policy::units::Size;
use toml::{Table, Value};

use super::checks::{NOT_FATAL, Translation};
use super::syntax::{self, Options};

pub fn mount(name: &str, args: &[String], out: &mut Translation) -> Result<()> {
    // The old form is: mount point, source, type, options.
    let by_position = ["-f", "-s", "-t", "-o"]
        .into_iter()
        .zip(args)
        .filter(|(_, value)| !value.is_empty());
    let by_position: Vec<String> = by_position
        .flat_map(|(flag, value)| [flag.into(), value.clone()])
        .collect();
    let is_old = args.first().is_some_and(|first| first.starts_with('/'));
    let options = Options::parse(if is_old { &by_position } else { args }, "0r", "EFOefost")?;
    ensure!(options.among("0").is_none(), NOT_FATAL);
    // autofs and rootfs entries lie under the real file system, and only the top mount is checked.
    let is_hidden = |kind: &&str| kind.contains("autofs") || kind.contains("rootfs");
    ensure!(
        !options.values("t").iter().any(is_hidden),
        "only the file system on top counts as mounted"
    );

    let mut keys = Table::new();
    for (letter, key) in [("t", "type"), ("s", "source")] {
        match options.values(letter)[..] {
            [] => {}
            [only] if syntax::is_literal(only) => drop(keys.insert(key.into(), only.into())),
            ref all => drop(keys.insert(format!("{key}_matches"), patterns(all)?)),
        }
    }
    let (writable, mut others): (Vec<&str>, Vec<&str>) =
        options.values("o").into_iter().partition(|pattern| {
            ["rw*", "*rw*", "rw,*", "/(^|,)rw($|,)/", "/(^|,)rw(,|$)/"].contains(pattern)
        });
    keys.insert(
        "read_only".into(),
        (!name.ends_with("_rw") && writable.is_empty()).into(),
    );
    others.extend(name.ends_with("_ro").then_some("ro"));
    if !others.is_empty() {
        keys.insert("options".into(), patterns(&others)?);
    }
    out.lose_actions(options.among("rOeE"));
    let paths = [
        options.values("fF"),
        options.rest.iter().map(String::as_str).collect(),
    ]
    .concat();
    ensure!(
        !paths.iter().any(|path| path.starts_with("/run/user/")),
        "a mount under /run/user exists only while that user is logged in"
    );
    set_each("mounts", &paths, &keys, out)
}

fn patterns(all: &[impl AsRef<str>]) -> Result<Value> {
    let all = all.iter().map(|own| syntax::pattern(own.as_ref()));
    Ok(all.collect::<Result<Vec<_>>>()?.into())
}

fn set_each(
    table: &str,
    paths: &[impl AsRef<str>],
    keys: &Table,
    out: &mut Translation,
) -> Result<()> {
    ensure!(!paths.is_empty(), "it names no path");
    for path in paths {
        out.set(&["host", table, path.as_ref()], keys.clone());
    }
    Ok(())
}

pub fn space(name: &str, args: &[String], out: &mut Translation) -> Result<()> {
    let [path, limit] = args else {
        bail!("it needs a mount point and a limit");
    };
    let is_device = |name: &str| {
        !["shm", "hugepages", "mqueue"]
            .iter()
            .any(|mount| name.starts_with(mount))
    };
    ensure!(
        !path.strip_prefix("/dev/").is_some_and(is_device),
        "it names a device, which would measure /dev; give its mount point in host.space"
    );
    let (is_used, is_inodes) = (name.ends_with("used"), name.starts_with("check_fs_i"));
    let (figure, floor): (u64, Value) = match syntax::percent(limit)? {
        Some(share) => {
            let free = if is_used { 100 - share } else { share };
            (free, format!("{free}%").into())
        }
        None if is_used => bail!("only what is free can be limited; give the limit as a share"),
        None if is_inodes => syntax::count(limit).map(|count| (count, (count as i64).into()))?,
        None => syntax::kibibytes(limit).map(|size| (size, Size(size << 10).written().into()))?,
    };
    ensure!(
        figure > 0,
        "as a limit on what is free it is 0, which never fails"
    );
    out.set(
        &[
            "host",
            "space",
            path,
            if is_inodes {
                "min_free_inodes"
            } else {
                "min_free"
            },
        ],
        floor,
    );
    Ok(())
}

pub fn test(args: &[String], out: &mut Translation) -> Result<()> {
    let (flags, paths): (Vec<&str>, Vec<&str>) = args
        .iter()
        .map(String::as_str)
        .partition(|arg| arg.starts_with('-'));
    ensure!(!flags.is_empty(), "it has no test");
    let mut keys = Table::new();
    if flags.contains(&"-!") {
        // Negated, it passes if any one test of any one file fails.
        let is_plain = matches!(
            flags[..],
            ["-!", "-e" | "-a" | "-f"] | ["-e" | "-a" | "-f", "-!"]
        );
        ensure!(
            is_plain && paths.len() == 1,
            "only the existence of one file can be negated"
        );
        keys.insert("absent".into(), true.into());
        return set_each("files", &paths, &keys, out);
    }
    let (mut lost, mut bits, mut access) = (Vec::new(), 0, String::new());
    for flag in flags {
        let mut set = |key: &str, value: Value| drop(keys.insert(key.into(), value));
        match flag {
            "-e" | "-a" => {}
            "-d" => set("type", "directory".into()),
            "-f" => set("type", "file".into()),
            "-b" => set("type", "block-device".into()),
            "-c" => set("type", "char-device".into()),
            "-p" => set("type", "pipe".into()),
            "-S" => set("type", "socket".into()),
            "-h" | "-L" => set("link", true.into()),
            "-s" => set("not_empty", true.into()),
            // NHC runs as root.
            "-O" => set("uid", 0.into()),
            "-G" => set("gid", 0.into()),
            "-r" | "-w" | "-x" => access += &flag[1..],
            "-k" => bits |= 0o1000,
            "-g" => bits |= 0o2000,
            "-u" => bits |= 0o4000,
            "-N" => lost.push(flag),
            _ => bail!("its test {flag} has no equivalent"),
        }
    }
    if !access.is_empty() {
        keys.insert("access".into(), access.into());
    }
    if bits != 0 {
        keys.insert("mode_includes".into(), format!("{bits:04o}").into());
    }
    if !lost.is_empty() {
        out.lose(format!(
            "the files must exist, but {} is not tested",
            lost.join(" ")
        ));
    }
    set_each("files", &paths, &keys, out)
}

pub fn stat(args: &[String], out: &mut Translation) -> Result<()> {
    let options = Options::parse(args, "", "DGMNOTUdgmnotu")?;
    let mut keys = Table::new();
    for (letter, key) in [("m", "mode"), ("M", "mode_includes")] {
        match options.last(letter) {
            Some(mode) if mode.starts_with('0') => drop(keys.insert(key.into(), mode.into())),
            Some(_) => out
                .lose("its mode is not tested, since NHC reads one without a leading 0 as decimal"),
            None => {}
        }
    }
    for (letter, key) in [
        ("u", "uid"),
        ("g", "gid"),
        ("U", "user"),
        ("G", "group"),
        ("t", "major"),
        ("T", "minor"),
        ("n", "max_age"),
        ("o", "min_age"),
    ] {
        let value: Value = match (options.last(letter), letter) {
            (None, _) => continue,
            (Some(name), "U" | "G") => name.into(),
            (Some(seconds), "n" | "o") => format!("{}s", syntax::count(seconds)?).into(),
            (Some(number), _) => (syntax::count(number)? as i64).into(),
        };
        keys.insert(key.into(), value);
    }
    let others = options.among("DNOd");
    out.losses
        .extend(others.map(|others| format!("{others} is not tested")));
    set_each("files", &options.rest, &keys, out)
}

pub fn contents(args: &[String], out: &mut Translation) -> Result<()> {
    let (path, wanted) = args.split_first().context("it names no file")?;
    ensure!(!wanted.is_empty(), "it has no pattern");
    out.set(&["host", "files", path, "matches"], patterns(wanted)?);
    if wanted.iter().all(|pattern| pattern.starts_with('!')) {
        out.lose("the file must exist, while NHC also passes without it");
    }
    Ok(())
}
