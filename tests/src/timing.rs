//! Timing command lines inside a machine of the private cluster.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::lab::{Cluster, Machine};

/// Puts a copy of this program where the cluster's machines can run it.
pub fn install(cluster: &Cluster) {
    std::fs::copy(
        std::env::current_exe().unwrap(),
        cluster.work().join("timer"),
    )
    .unwrap();
}

/// Does the timing if this process is that copy, and says whether it was.
pub fn serve() -> bool {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let Some((rounds, lines)) = args.split_first() else {
        return false;
    };
    time_in_turn(rounds.parse().unwrap(), lines);
    true
}

/// Runs inside a machine. The command lines take turns, so that noise falls on all alike. Their
/// order changes, since a program finds the processor's caches as the one before it left them.
fn time_in_turn(rounds: usize, lines: &[String]) {
    let mut samples = vec![Vec::<Duration>::new(); lines.len()];
    let (mut order, mut random) = (Vec::from_iter(0..lines.len()), fastrand::Rng::with_seed(1));
    for _ in 0..rounds {
        random.shuffle(&mut order);
        for at in &order {
            let (line, samples) = (&lines[*at], &mut samples[*at]);
            let (preparation, timed) = line.rsplit_once(" && ").unwrap_or(("", line));
            assert!(preparation.is_empty() || command(preparation).status().unwrap().success());
            let mut command = command(timed);
            let start = Instant::now();
            assert!(command.status().unwrap().success(), "{line}");
            samples.push(start.elapsed());
        }
    }
    for mut samples in samples {
        samples.sort();
        println!("{}", samples[rounds / 2].as_secs_f64() * 1000.0);
    }
}

/// `line` has variables, then a program's path and its arguments.
fn command(line: &str) -> Command {
    let words: Vec<&str> = line.split_whitespace().collect();
    let program = words.iter().position(|word| word.starts_with('/')).unwrap();
    let variables = words[..program]
        .iter()
        .filter_map(|word| word.split_once('='));
    let mut command = Command::new(words[program]);
    command
        .args(&words[program + 1..])
        .env_clear()
        .envs(variables)
        .stdout(Stdio::null());
    command
}

/// Median milliseconds for each command line. In `FIRST && SECOND`, only the second is timed.
pub fn medians(machine: &Machine, rounds: usize, lines: &[String]) -> Vec<f64> {
    let output = machine.ok(&format!("./timer {rounds} '{}'", lines.join("' '")));
    output
        .lines()
        .map(|line| line.parse().expect(&output))
        .collect()
}
