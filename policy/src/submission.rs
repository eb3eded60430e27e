//! What a command line of sbatch, salloc or srun asks for.
//!
//! SPANK shows no options at submission, so they are read again here, the way getopt does. This
//! is a convenience only: the prolog decides, from what the controller tells it.

use crate::constraint::{NVPERF, PREFLIGHT, requests};
use crate::job::is_part_of_gpu;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    Sbatch,
    Salloc,
    Srun,
}

impl Client {
    pub fn named(program: &str) -> Option<Client> {
        match program {
            "sbatch" => Some(Client::Sbatch),
            "salloc" => Some(Client::Salloc),
            "srun" => Some(Client::Srun),
            _ => None,
        }
    }

    /// The environment variable that stands for one of this client's options.
    pub fn variable(self, option: &str) -> String {
        match self {
            Client::Sbatch => format!("SBATCH_{option}"),
            Client::Salloc => format!("SALLOC_{option}"),
            Client::Srun => format!("SLURM_{option}"),
        }
    }
}

/// What the plugin does about a submission.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Amendment {
    /// Add `--exclusive`.
    pub whole_node: bool,
    /// Lines for the user.
    pub notes: Vec<String>,
}

/// Reads `args` (without the program's name) and the environment. `features` need a whole node.
pub fn amend(
    client: Client,
    features: &[String],
    args: &[String],
    env: impl Fn(&str) -> Option<String>,
) -> Amendment {
    let mut components = components(client, args);
    let first = &mut components[0];
    let in_allocation = ["SLURM_JOB_ID", "SLURM_JOBID"]
        .iter()
        .any(|v| env(v).is_some());
    if client == Client::Srun && (in_allocation || first.existing_job) {
        return Amendment::default();
    }
    first.constraint = first
        .constraint
        .take()
        .or(env(&client.variable("CONSTRAINT")));
    first.sharing_chosen |= env(&client.variable("EXCLUSIVE")).is_some();

    let first = &components[0];
    let whole_node = first.needs_whole_node(features);
    let displaced = features.iter().find(|feature| {
        names(&first.constraint, feature)
            && first.prefer.is_some()
            && !names(&first.prefer, feature)
    });
    // Later components only get a note: the EXCLUSIVE variable cannot be set for them without
    // leaking into the job.
    let later = components[1..]
        .iter()
        .find_map(|options| options.needs_whole_node(features));
    // An exclusive job holds every GPU, but only a batch script sees them without asking for them.
    let in_environment =
        ["GRES", "GPUS", "GPUS_PER_NODE", "GPUS_PER_TASK"].map(|name| env(&client.variable(name)));
    let asks_for_gpus = first.asks_for_gpus || in_environment.iter().any(Option::is_some);
    let gpuless = client != Client::Sbatch && !asks_for_gpus && names(&first.constraint, NVPERF);
    let notes = [
        whole_node.map(|name| {
            let verb = if name == PREFLIGHT {
                "tests"
            } else {
                "changes"
            };
            format!("{name} {verb} the whole node, so this job asks for --exclusive")
        }),
        displaced.map(|name| {
            format!("a satisfied --prefer replaces --constraint, so name {name} in --prefer too")
        }),
        gpuless.then(|| {
            "srun gives a step only the GPUs that it asks for, as with --gpus-per-node".to_owned()
        }),
        later.map(|name| format!("add --exclusive to each later component that asks for {name}")),
    ];
    Amendment {
        whole_node: whole_node.is_some(),
        notes: notes
            .into_iter()
            .flatten()
            .filter(|_| !first.quiet)
            .collect(),
    }
}

fn names(expression: &Option<String>, feature: &str) -> bool {
    requests(expression.as_deref().unwrap_or_default(), feature).unwrap_or(false)
}

/// The options of one component of a (possibly heterogeneous) job.
#[derive(Default)]
struct Options {
    constraint: Option<String>,
    prefer: Option<String>,
    /// The user gave an option that `--exclusive` would override or clash with.
    sharing_chosen: bool,
    asks_for_gpus: bool,
    existing_job: bool,
    quiet: bool,
}

impl Options {
    /// The requested feature that needs `--exclusive`, unless the user has chosen how to share.
    fn needs_whole_node<'a>(&self, features: &'a [String]) -> Option<&'a String> {
        let asked =
            |feature: &&String| names(&self.constraint, feature) || names(&self.prefer, feature);
        features.iter().find(asked).filter(|_| !self.sharing_chosen)
    }

    fn long<'a>(&mut self, word: &'a str, rest: &mut impl Iterator<Item = &'a str>) {
        let (name, attached) = match word.split_once('=') {
            Some((name, value)) => (name, Some(value)),
            None => (word, None),
        };
        let value = attached.or_else(|| takes_next_word(name).then(|| rest.next())?);
        // getopt accepts any unambiguous beginning of a name.
        let is = |option: &str, shortest: usize| name.len() >= shortest && option.starts_with(name);
        if is("constraint", 4) {
            self.constraint = value.map(str::to_owned);
        } else if is("prefer", 4) {
            self.prefer = value.map(str::to_owned);
        }
        self.sharing_chosen |= is("exclusive", 6) || is("oversubscribe", 5) || is("whole", 2);
        // Slurm 22.05 never starts an exclusive job that asks for shards. The prolog says what to do.
        self.sharing_chosen |= (is("gres", 3) || is("tres-per-task", 6))
            && value.is_some_and(|list| list.split(',').any(is_part_of_gpu));
        self.existing_job |= is("jobid", 4) || is("no-allocate", 4);
        self.asks_for_gpus |= name.contains("gpu") || is("gres", 3) || is("tres-per-task", 6);
        self.quiet |= is("quiet", 4);
    }

    fn short<'a>(
        &mut self,
        client: Client,
        word: &'a str,
        rest: &mut impl Iterator<Item = &'a str>,
    ) {
        for (at, letter) in word.char_indices() {
            self.sharing_chosen |= letter == 's';
            self.existing_job |= letter == 'Z';
            self.asks_for_gpus |= letter == 'G';
            self.quiet |= letter == 'Q';
            if "EhHlOQsuvVXZ".contains(letter) || (letter == 'W' && client == Client::Sbatch) {
                continue;
            }
            let attached = &word[at + letter.len_utf8()..];
            let optional = "IKk".contains(letter);
            let value = if attached.is_empty() && !optional {
                rest.next()
            } else {
                Some(attached)
            };
            if letter == 'C' {
                self.constraint = value.map(str::to_owned);
            }
            return;
        }
    }
}

/// Long options of Slurm 22.05 to 26.05 whose value is absent or must follow a `=`.
const STANDALONE: &str = "async bcast bell compress consolidate-segments contiguous debugger-test \
    disable-status exact exclusive external external-launcher get-user-env help hold ignore-pbs \
    immediate interactive kill-command kill-on-bad-exit label multi-prog nice no-allocate no-bell \
    no-kill no-requeue no-shell oom-kill-step overcommit overlap oversubscribe parsable \
    preserve-env propagate pty quiet quit-on-interrupt reboot requeue resv-ports send-libs \
    spread-job spread-segments stepmgr test-only unbuffered usage use-min-nodes verbose version \
    wait wait-for-children whole x11";

fn takes_next_word(name: &str) -> bool {
    !STANDALONE
        .split_whitespace()
        .any(|option| option.starts_with(name))
}

/// The options of each component; there is always at least one. Parsing stops at the script or
/// command, whose own arguments are not Slurm's.
fn components(client: Client, args: &[String]) -> Vec<Options> {
    let mut all = Vec::new();
    let mut options = Options::default();
    let mut words = args.iter().map(String::as_str).peekable();
    while let Some(word) = words.next() {
        if word == ":" {
            all.push(std::mem::take(&mut options));
        } else if word == "--" {
            break;
        } else if let Some(long) = word.strip_prefix("--") {
            // Another plugin's option may take no value, so never swallow the option after it.
            let mut value = std::iter::from_fn(|| words.next_if(|next| !next.starts_with('-')));
            if client == Client::Srun && long == "wait" {
                value.next();
            }
            options.long(long, &mut value);
        } else if let Some(letters) = word.strip_prefix('-') {
            options.short(client, letters, &mut words);
        } else {
            break;
        }
    }
    all.push(options);
    all
}
