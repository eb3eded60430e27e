//! Slurm's config files and listings.

use gpuwarden_checks::host::network_mounts;
use gpuwarden_host::slurm::conf::gres::Gres;
use gpuwarden_host::slurm::conf::plugstack::{Flaw, Kind, entries};
use gpuwarden_host::slurm::conf::{Line, Pairs, Release, Settings, lines, parse_nodes};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

pub fn pairs(text: &str) -> Vec<Pairs> {
    let only_pairs = |line| match line {
        Line::Pairs(pairs) => pairs,
        Line::Include(file) => panic!("includes {file}"),
    };
    lines(text).into_iter().map(only_pairs).collect()
}

/// A key, its value, and the two as somebody might write them, with what comes before the next.
fn word() -> impl Strategy<Value = (String, String, String)> {
    let equals = select(&["=", " = ", "\t="][..]);
    let gap = select(&[" ", "\t ", " \\\n", " \\ \n  ", " \\ # Key=no\n"][..]);
    let parts = (
        "[A-Za-z]{1,6}",
        r"[A-Za-z0-9/,:=#\[\] \\-]{1,10}",
        equals,
        gap,
    );
    parts.prop_map(|(key, value, equals, gap)| {
        let escaped = value.replace('\\', r"\\").replace('#', r"\#");
        let quote = if value.contains(' ') { "\"" } else { "" };
        let written = format!("{key}{equals}{quote}{escaped}{quote}{gap}");
        (key.to_lowercase(), value, written)
    })
}

proptest! {
    #![proptest_config(crate::repeatable())]

    #[test]
    fn case_comments_continuations_and_line_ends_change_nothing(
        file in vec((vec(word(), 1..4), select(&["\n", "# Not=this \\\n", "\n\n \t\n#A=b\n"][..])), 0..5),
        crlf: bool,
        bom: bool,
    ) {
        let mut text = if bom { "\u{feff}" } else { "" }.to_owned();
        let mut expected = Vec::new();
        for (words, end) in file {
            text.extend(words.iter().map(|word| word.2.as_str()).chain([end]));
            expected.push(Pairs(words.into_iter().map(|(key, value, _)| (key, value)).collect()));
        }
        let text = if crlf { text.replace('\n', "\r\n") } else { text };
        prop_assert_eq!(pairs(&text), expected);
    }

    #[test]
    fn a_plugstack_line_means_the_same_however_it_is_saved_and_a_harmful_way_is_noted(
        (keyword, kind) in select(&[("required", Kind::Required), ("optional", Kind::Optional), ("include", Kind::Include)][..]),
        path in "/[a-z/.*]{1,12}",
        args in vec("[a-z]{1,5}=[a-z/,]{1,5}", 0..3),
        gap in "[ \t]{1,3}",
        above in 0..3usize,
        (upper, comment, crlf) in any::<(bool, bool, bool)>(),
    ) {
        let keyword = if upper { keyword.to_uppercase() } else { keyword.to_owned() };
        let line = [vec![keyword, path.clone()], args.clone()].concat().join(&gap);
        let text = "# required /not.so\n".repeat(above) + &line + if comment { "#x\n" } else { "\n" };
        let text = if crlf { text.replace('\n', "\r\n") } else { text };
        let found = entries(&text);
        prop_assert_eq!(found.len(), 1);
        let flaw = upper.then_some(Flaw::Keyword).or((crlf && !comment).then_some(Flaw::CarriageReturn));
        let entry = &found[0];
        prop_assert_eq!((entry.line, entry.kind, &entry.path, &entry.args, entry.flaw), (above + 1, kind, &path, &args, flaw));
    }

    #[test]
    fn no_text_yields_a_key_or_path_that_is_not_in_it(text in "([a-c=\"#|:,(\\\\\\[ \r\n\u{feff}é]|gpu|Include |NodeName=){0,60}") {
        let plain = text.replace('\\', "");
        for entry in entries(&text) {
            prop_assert!(text.split('\n').nth(entry.line - 1).unwrap().contains(&entry.path));
        }
        for name in parse_nodes(&text, &text).keys() {
            prop_assert!(text.contains(name));
        }
        let found = lines(&text).into_iter().filter_map(|line| match line {
            Line::Pairs(pairs) => Some(pairs),
            Line::Include(_) => None,
        });
        let found = Vec::from_iter(found);
        prop_assert!(found.iter().map(|line| line.0.len()).sum::<usize>() <= plain.matches('=').count());
        prop_assert_eq!(Gres::of(&found, "a"), Gres::default());
    }
}

#[test]
fn the_controllers_settings_and_the_files_read_alike() {
    let shown = "Configuration data as of 2026-01-01T00:00:00\nBatchStartTimeout       = 30 sec\nEpilog = (null)\n\
                 Prolog[0] = /a\nProlog[1] = /b\nPrologFlags = Alloc,X11\nTaskPlugin = task/affinity,task/cgroup\n";
    let written = "batchstarttimeout=30 Prolog=/a\nPROLOG=/b\nPrologFlags=alloc,x11\nTaskPlugin=affinity,cgroup\n\
                   PartitionName=p PreemptMode=SUSPEND";
    for settings in [Settings::shown(shown), Settings::written(&pairs(written))] {
        assert_eq!(settings.seconds("BatchStartTimeout"), Some(30));
        assert_eq!(settings.all("Prolog"), ["/a", "/b"]);
        assert_eq!(
            (settings.get("Epilog"), settings.get("PreemptMode")),
            (None, None)
        );
        assert!(settings.has("TaskPlugin", "cgroup") && !settings.has("TaskPlugin", "group"));
        let line = settings.line_with("PrologFlags", &["Alloc", "DeferBatch"]);
        assert_eq!(line.to_lowercase(), "prologflags=alloc,x11,deferbatch");
    }
    assert_eq!(
        lines("INCLUDE\t%c.conf # more\r\n"),
        [Line::Include("%c.conf".into())]
    );
}

#[test]
fn a_nodes_own_autodetect_beats_the_general_one() {
    for (text, uses_nvml) in [
        ("AutoDetect=NVML", true),
        ("NodeName=gpu[01-04] AutoDetect=nvml\nAutoDetect=off", true),
        ("AutoDetect=nvml\nNodeName=gpu03 AutoDetect=off", true),
        (
            "NodeName=gpu02 AutoDetect=off Name=gpu File=/dev/nvidia0\nAutoDetect=nvml",
            false,
        ),
        ("AutoDetect=nvidia\n# AutoDetect=nvml", false),
        ("Name=gpu AutoDetect=nvml", false),
    ] {
        assert_eq!(
            Gres::of(&pairs(text), "gpu02").uses_nvml(),
            uses_nvml,
            "{text}"
        );
    }
}

#[test]
fn gpus_are_counted_over_their_types_and_apart_from_other_resources() {
    let nodes = parse_nodes(
        "a|gpu:h100:6(S:0,1),shard:64,gpu:1g.10gb:14(S:1)|8|9|new|nvperf,ib\n\
         b|gpumem:80|8|9|old|(null)\nb|gpumem:80|8|9|shared|(null)\n",
        "PartitionName=old OverSubscribe=EXCLUSIVE\nPartitionName=new OverSubscribe=NO Exclusive=NODE\nPartitionName=shared Exclusive=USER",
    );
    assert_eq!(
        (
            nodes["a"].gpus,
            nodes["a"].exclusive,
            nodes["a"].features.len()
        ),
        (20, true, 2)
    );
    assert_eq!(
        (
            nodes["b"].gpus,
            nodes["b"].exclusive,
            nodes["b"].features.len()
        ),
        (0, false, 0)
    );
}

#[test]
fn a_release_is_the_same_from_a_command_and_from_a_plugin() {
    assert_eq!(
        Release::parse("slurm-wlm 22.05.8\n"),
        Some(Release::of_number(0x16_05_08))
    );
    assert_eq!(
        Release::parse("slurm 25.11.0-0rc1").unwrap().to_string(),
        "25.11"
    );
    assert_eq!(Release::parse("error"), None);
}

#[test]
fn only_network_file_systems_that_mount_at_boot_are_taken_from_fstab() {
    let fstab = "/dev/sda / ext4 defaults 0 1\n#old:/ /old nfs rw\nf:/h /home/ nfs4 rw 0 0\r\n\
                 f:/a /archive nfs noauto,rw\nm@o2ib:/s\t/my\\040data\tlustre\t_netdev\n";
    assert_eq!(network_mounts(fstab), ["/home", "/my data"]);
}
