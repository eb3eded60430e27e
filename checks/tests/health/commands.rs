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
fn an_expected_code_is_the_only_one_that_passes_and_a_timeout_stays_an_error() {
    use Verdict::*;
    let verdict = |end| judged("expect_code = 1", end, "").verdict;
    assert_eq!(
        [0, 1, 2, 127].map(Ok).map(verdict),
        [Fail, Pass, Fail, Fail]
    );
    assert_eq!(verdict(Err("did not finish".into())), Error);
}

#[test]
fn the_output_must_have_some_lines_and_lack_others() {
    let keys = "matches = ['/^ +UP /', '!*errors:[1-9]*']";
    let brief = |end, stdout| crate::brief(&judged(keys, Ok(end), stdout));
    assert_eq!(
        brief(0, "eth3\r\n  UP MTU\r\n errors:0"),
        "pass command-passed"
    );
    assert_eq!(brief(0, "eth3\nUP MTU"), "fail wrong-output");
    assert_eq!(brief(0, "  UP MTU\n errors:7"), "fail wrong-output");
    assert_eq!(brief(1, ""), "fail wrong-output");
    assert_eq!(brief(3, ""), "error command-error");
    assert_eq!(
        judged("matches = '!*stderr'", Ok(0), "").verdict,
        Verdict::Pass
    );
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
