//! The notifier and the bundle.

use gpuwarden_tests::sim::{Client, Effect, gpu_uuid};

use super::*;

const BUNDLES: &str = "/var/lib/gpuwarden/bundles";

#[test]
fn a_notifier_that_hangs_or_fails_delays_nothing_and_gets_every_event_in_the_end() {
    let cluster = start(1, "", &config(RESET));
    let node = cluster.node(1);
    install_script(
        node,
        "site-notify",
        "until [ -e /run/go ]; do sleep 0.1; done; [ -e /run/works ] && cat >> /var/events",
    );
    add_ecc_error(node, 3);
    node.health_check();
    assert_eq!((node.drain_reason(), resets(node).len()), (None, 1));
    has(
        node.ok("gpuwarden metrics"),
        "gpuwarden_notify_waiting_since_timestamp_seconds",
    );
    node.ok("touch /run/go");
    node.wait_for_syslog("the notifier has not taken an event: site-notify exited with 1");

    node.reboot();
    node.ok("touch /run/go /run/works");
    node.health_check();
    assert_eq!(events_until(node, "return"), "drain repair return");
}

#[test]
fn the_examples_send_mail_and_post_to_a_webhook_with_the_text_as_text() {
    let cluster = start(1, "", "");
    let node = cluster.node(1);
    let event = serde_json::json!({
        "event": "handover", "node": "n1", "code": "xid-79", "text": "a \"quote\" $(touch /run/ran) <!channel>",
        "needs_person": true, "bundles": ["/b.tar.gz"], "finding": {"advice": "Reseat it."},
    });
    node.write("/run/event", event.to_string());
    install_script(
        node,
        "sendmail",
        "echo \"$@\" > /run/mail; cat >> /run/mail",
    );
    node.ok("/usr/share/gpuwarden/notify-mail ops@example.org < /run/event");
    let mail = node.ok("cat /run/mail");
    for part in [
        "To: ops@example.org",
        "Subject: n1: handover (xid-79), needs a person",
        "$(touch /run/ran)",
        "Reseat it.",
    ] {
        has(&mail, part);
    }

    node.write(
        "/etc/gpuwarden/webhook-url",
        "http://127.0.0.1:9/secret\r\n",
    );
    assert_ne!(
        node.sh("/usr/share/gpuwarden/notify-webhook /etc/gpuwarden/webhook-url < /run/event")
            .code,
        0
    );
    install_script(
        node,
        "curl",
        "echo \"$@\" > /run/args; for word; do [[ $word = /dev/fd/* ]] && cat $word > /run/url; done; cat > /run/body",
    );
    node.ok("/usr/share/gpuwarden/notify-webhook /etc/gpuwarden/webhook-url < /run/event");
    let body: Value = serde_json::from_str(&node.ok("cat /run/body")).unwrap();
    has(
        body["text"].as_str().unwrap(),
        "a \"quote\" $(touch /run/ran) &lt;!channel&gt;",
    );
    assert_eq!(
        node.ok("cat /run/url"),
        "url = \"http://127.0.0.1:9/secret\""
    );
    lacks(node.ok("cat /run/args"), "secret");
    assert!(!node.has("/run/ran"));
}

#[test]
fn a_bundle_has_what_a_ticket_needs_and_nothing_of_users_even_if_the_bug_report_hangs() {
    let command = "\n[commands.site]\nrun = ['site-check', 'hunter2']\n[bundle]\ntimeout = '5s'\n[host.files]\n'/home/alice/x' = {}\n'/etc/passwd' = { contains = 'hunter2' }";
    let cluster = start(
        1,
        "",
        &(config("").replace("'bandwidth'", "'command', 'host'") + command),
    );
    let node = cluster.node(1);
    install_script(node, "site-check", "echo login with $1 failed; exit 2");
    node.compute(Client::Direct, 3, "secret-model");
    node.log(
        0,
        "secret-model[41]: segfault at 0 ip 0 sp 0 error 4 in /home/alice/lib.so",
    );
    node.log(0, "NVRM: Xid (PCI:0000:48:00): 48, pid=41, name=secret-model, An uncorrectable double bit error (DBE) has been detected on GPU in the framebuffer at partition 0, subpartition 0.");
    node.health_check();
    node.ok("gpuwarden snooze network 1h --note 'ask alice'");
    node.plant("nvidia-smi (from the bug report)", Effect::Hang);

    let ran = node.sh("gpuwarden bundle -o /run/ticket.tar.gz");
    assert_eq!(ran.code, 1, "{}", ran.out);
    for part in [
        "kernel-log:xid-48",
        "serial 1650000000103, module 4",
        &gpu_uuid(3),
        "driver: 580.95.05",
        "the end of nvidia-bug-report.log",
    ] {
        has(&ran.out, part);
    }
    assert_eq!(node.ok("stat -c %a /run/ticket.tar.gz"), "600");
    let file = |name: &str| {
        node.ok(&format!(
            "tar -xzOf /run/ticket.tar.gz --wildcards '*/{name}'"
        ))
    };
    for name in ["kernel.log", "nvidia-bug-report.log"] {
        has(file(name), "48, pid=41, name=[removed] An uncorrectable");
    }
    let facts: Value = serde_json::from_str(&file("node.json")).unwrap();
    assert_eq!(facts["history"][0]["kind"], "fault");
    for private in ["secret-model", "alice", "hunter2"] {
        lacks(file("*"), private);
    }
    assert_eq!(node.sh_as("alice", "gpuwarden bundle").code, 3);
    has(
        node.sh("gpuwarden bundle -o /run/no/such.tar.gz").out,
        "/run/no is no folder",
    );
}

#[test]
fn bundles_keep_to_their_space_and_leave_other_nodes_files_alone() {
    let cluster = start(1, "", &(config(RESET) + "[bundle]\nmax_size = '1MiB'"));
    let node = cluster.node(1);
    let old = [
        "n1-20200101T000000Z",
        "n1-20210101T000000Z",
        "n1-b-20200101T000000Z",
    ];
    for name in old {
        node.write(
            &format!("{BUNDLES}/gpuwarden-{name}.tar.gz"),
            vec![0; 600 << 10],
        );
    }
    add_ecc_error(node, 3);
    node.health_check();
    assert_eq!(
        old.map(|name| node.has(&format!("{BUNDLES}/gpuwarden-{name}.tar.gz"))),
        [false, true, true]
    );
    assert_eq!(node.ok(&format!("ls -A {BUNDLES} | wc -l")), "3");
}
