//! The options with which srun asks for whole nodes, beside those of `sweep.srun_args`.

use super::nodes::Node;
use super::placement::{JobSize, Terms};

/// The last value of an option, in any of the forms `--name=X`, `--name X`, `-nX` and `-n X`.
pub fn value<'a>(args: &'a [String], name: &str, letter: Option<char>) -> Option<&'a str> {
    let (long, short) = (format!("--{name}"), letter.map(|it| format!("-{it}")));
    let at = |index: usize| {
        let word = args[index].as_str();
        if word == long || Some(word) == short.as_deref() {
            return args.get(index + 1).map(String::as_str);
        }
        let attached = || word.strip_prefix(&long)?.strip_prefix('=');
        attached().or_else(|| word.strip_prefix(short.as_deref()?))
    };
    (0..args.len()).rev().find_map(at)
}

/// srun's options for one task on each of `need.nodes` nodes like these. The site's own `args` and
/// the partition come last.
pub fn options(nodes: &[&Node], terms: &Terms, need: JobSize, args: &[String]) -> Vec<String> {
    let given = |name: &str, letter| value(args, name, letter);
    let gpus = nodes.iter().map(|node| node.gpus).min().unwrap_or(1);
    let mut options = Vec::from(
        [
            "--exclusive",
            "--mem=0",
            "--ntasks-per-node=1",
            "--cpu-bind=none",
            "--chdir=/",
            "--wait=0",
        ]
        .map(str::to_owned),
    );
    options.push(format!("--nodes={}", need.nodes));
    options.push(format!("--gres=gpu:{gpus}"));
    // srun's --exclusive implies --exact, which gives a task only the CPUs that it asks for.
    let is_one_thread = given("hint", None).is_some_and(|hint| hint != "multithread")
        || given("threads-per-core", None).is_some();
    let usable = |node: &&Node| {
        let cpus = node.cpus?;
        Some(if is_one_thread { cpus.cores } else { cpus.all })
    };
    let cpus = nodes.iter().filter_map(usable).min();
    if let Some(cpus) = cpus.filter(|_| given("cpus-per-gpu", None).is_none()) {
        let cpus = cpus.min(terms.max_cpus_per_node.unwrap_or(cpus)).max(1);
        options.push(format!("--cpus-per-task={cpus}"));
    }
    if given("time", Some('t')).is_none() {
        let within = |minutes: u64| minutes.min(terms.max_minutes.unwrap_or(minutes));
        options.push(format!("--time={}", within(need.most_minutes)));
        // A lower minimum time lets the job run before a maintenance reservation begins.
        options.push(format!("--time-min={}", within(need.least_minutes)));
    }
    options.extend_from_slice(args);
    options.push(format!("--partition={}", terms.partition));
    options
}
