use gpuwarden_checks::command;
use gpuwarden_policy::finding::{Finding, Verdict};

use crate::{config, refused};

fn judged(keys: &str, end: Result<i32, String>, stdout: &str) -> Finding {
    let config = config(&format!("[commands.mine]\nrun = ['/bin/mine']\n{keys}"));
    let (name, command) = config.get::<command::Settings>().enabled().next().unwrap();
    command.judge(name, end, stdout, "on stderr")
}

#[test]
fn exit_codes_mean_what_they_mean_to_nagios_unless_the_site_says_otherwise() {
    use Verdict::*;
    let verdicts = |keys| [0, 1, 2, 3, 127, 226].map(|code| judged(keys, Ok(code), "").verdict);
    assert_eq!(verdicts(""), [Pass, Warn, Fail, Error, Error, Error]);
    assert_eq!(
        verdicts("fail_codes = [1, 226]"),
        [Pass, Fail, Error, Error, Error, Fail]
    );
    assert_eq!(
        judged("", Err("did not finish".into()), "CRITICAL").verdict,
        Error
    );
}

#[test]
fn the_message_is_the_first_line_that_says_anything_without_its_performance_data() {
    let found = judged(
        "",
        Ok(2),
        "\r\n+----+\r\nDISK \x1b[2JCRITICAL | free=0\r\nmore",
    );
    assert_eq!(
        (found.fact().as_str(), found.hard),
        ("mine says: DISK [2JCRITICAL", false)
    );
    assert_eq!(judged("", Ok(2), "").fact(), "mine says: on stderr");
}

#[test]
fn a_command_that_cannot_work_is_a_config_error() {
    refused("[commands.mine]\nactive = true", "needs `run`");
    refused("[commands.mine]\nrun = 'nhc -t 20'", "a list of words");
    refused(
        "[commands.mine]\nrun = ['x']\ntimeout = '5m'",
        "needs active = true",
    );
    refused(
        "[commands.mine]\nrun = ['x']\nfail_codes = [0]",
        "cannot hold 0",
    );
    refused("[commands.'../x']\nrun = ['x']", "letters, digits");
}
