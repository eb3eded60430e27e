//! `gpuwarden bench`.

mod args;
mod built_in;
mod sheet;

use anyhow::{Result, bail, ensure};
pub use args::Args;
use built_in::BuiltIn;
use gpuwarden_bench::benchmark::Benchmark;
use gpuwarden_bench::launch::Launch;
use gpuwarden_bench::nccl_tests::Run;
use gpuwarden_bench::workload::matrix::{Case, Matrix, Test};
use gpuwarden_bench::workload::{self, Cause, Engine, Preset, Trouble};
use gpuwarden_checks::active::Mode;
use gpuwarden_checks::bandwidth;
use gpuwarden_checks::checker::Checker;
use gpuwarden_host::{lock, node, trust};
use gpuwarden_policy::finding::{Check, Finding, Verdict};
use gpuwarden_policy::nccl::env::Env;
use gpuwarden_policy::nccl::{Collective, env};
use gpuwarden_policy::text::one_line;
use gpuwarden_policy::units::Span;
use sheet::BenchOutput;

use super::{Global, Report};

pub fn run(args: &Args, global: &Global) -> Result<Verdict> {
    let is_in_job = std::env::var_os("SLURM_JOB_ID").is_some();
    let node = if is_in_job {
        node::name()
    } else {
        global.own_name()?
    };
    let config = global.config_for(&node)?;
    let preset = args.over(config.get::<workload::Settings>())?;
    let mut benchmark = bandwidth::benchmark(&config)?;
    benchmark.machine = args
        .machine
        .as_ref()
        .map(|name| config.machines.find(name))
        .transpose()?
        .or(benchmark.machine);
    // Otherwise a typo would quietly measure the system's libraries.
    if let Some(folder) = args.library_dir.iter().find(|folder| !folder.is_dir()) {
        bail!(
            "--library-dir {} is no folder on {node}; name the one that holds libnccl.so.2 or the other libraries",
            folder.display()
        );
    }
    let folders = args.library_dir.iter().map(std::path::absolute);
    benchmark
        .library_dirs
        .splice(..0, folders.collect::<Result<Vec<_>, _>>()?);
    benchmark.devices = args.devices.clone();
    let cases = cases(args, &preset, &benchmark)?;
    let timeout = args
        .timeout
        .unwrap_or(config.get::<bandwidth::Settings>().timeout);
    let launch = launch(args, &preset, &benchmark, timeout);
    if args.plan {
        return plan(&cases, launch.as_ref(), Report::new(global.format));
    }

    // Inside a job, Slurm has reserved the GPUs. Outside one, root must make sure that the node is
    // idle.
    let checker = Checker::new(&config, &node);
    let must_claim = trust::is_root() && !is_in_job && preset.launcher.is_none();
    let mut sheet = BenchOutput::new(global.format, cases.len());
    let claim = match must_claim
        .then(|| checker.claim(Check::Bandwidth, Mode::Look))
        .transpose()
    {
        Ok(claim) => claim,
        Err(finding) => {
            let mut report = Report::new(global.format);
            return report.add(*finding).and_then(|()| report.finish());
        }
    };
    let yields = claim.is_some();
    let mut measure: Box<Measure> = match launch {
        Some(launch) => Box::new(move |_, case, sheet| launched(&launch, case, yields, sheet)),
        None => {
            let Some(mut team) = benchmark.team(cases.iter().map(|case| &case.env), timeout)?
            else {
                return Ok(Verdict::Skip);
            };
            team.yields = yields;
            let mut engine = BuiltIn {
                benchmark: &benchmark,
                team,
                through_nics: args.loopback,
            };
            Box::new(move |index, case, sheet| engine.run(index, case, sheet))
        }
    };
    for (index, case) in cases.iter().enumerate() {
        if benchmark.task.id > 0 {
            measure(index, case, &mut sheet)?;
            continue;
        }
        sheet.begin(case);
        let (findings, runs) = measure(index, case, &mut sheet)?;
        let gave_way = findings.iter().any(|finding| finding.code == "busy");
        sheet.end(case, findings, &runs)?;
        if gave_way {
            break;
        }
    }
    drop(measure);
    drop(claim);
    if benchmark.task.id > 0 {
        Ok(Verdict::Skip)
    } else {
        sheet.finish()
    }
}

type Measure<'a> =
    dyn FnMut(usize, &Case, &mut BenchOutput) -> Result<(Vec<Finding>, Vec<Run>)> + 'a;

/// The runs to make. The test and the size default to those of the profile's limit.
fn cases(args: &Args, preset: &Preset, benchmark: &Benchmark) -> Result<Vec<Case>> {
    let mode = if args.loopback {
        env::loopback()
    } else {
        Env::new()
    };
    let mut matrix = Matrix {
        tests: preset.tests.clone(),
        flags: preset.flags.clone(),
        env: preset.env.clone(),
    };
    if matrix.tests.is_empty() {
        let usual = benchmark
            .limits(&mode)
            .next()
            .map_or(Collective::AllReduce, |limit| limit.collective);
        let is_lone =
            node::gpus_in_driver() == 1 && benchmark.task.count == 1 && benchmark.devices.len() < 2;
        matrix.tests.push(match preset.engine {
            Some(Engine::BuiltIn) if is_lone => Test::Gpus,
            _ => usual.to_string().parse()?,
        });
    }
    let mut cases = matrix.cases(args.max_runs)?;
    for case in &mut cases {
        case.env = mode.clone().into_iter().chain(case.env.clone()).collect();
        let size = match case.test {
            Test::Collective(collective, _) => {
                let limits = benchmark.limits(&case.env).chain(benchmark.limits(&mode));
                limits
                    .filter(|limit| limit.collective == collective)
                    .map(|limit| limit.size)
                    .next()
            }
            _ => Some(benchmark.config.get::<bandwidth::Settings>().size),
        };
        if let Some(size) =
            size.filter(|_| !case.flags.contains_key(&'b') && !case.flags.contains_key(&'e'))
        {
            case.flags
                .extend(['b', 'e'].map(|flag| (flag, size.0.to_string())));
        }
        match (preset.engine, &case.test) {
            (Some(Engine::BuiltIn), _) => case.series()?.require_built_in()?,
            (_, Test::Collective(..)) => {}
            _ => bail!(
                "nccl-tests has no {} test; give --engine built-in",
                case.title()
            ),
        }
    }
    if preset.engine == Some(Engine::NcclTests) {
        ensure!(
            !args.loopback && benchmark.devices.is_empty(),
            "--loopback and --devices need the built-in engine"
        );
        ensure!(
            benchmark.task.count == 1 || (cases.len() == 1 && preset.launcher.is_none()),
            "MPI starts once in an srun; run gpuwarden outside of it, with --launcher \"srun ...\""
        );
    }
    Ok(cases)
}

fn launch<'a>(
    args: &Args,
    preset: &Preset,
    benchmark: &'a Benchmark,
    timeout: Span,
) -> Option<Launch<'a>> {
    let usual = Launch::new(benchmark, timeout);
    let words = preset
        .launcher
        .iter()
        .flat_map(|line| [vec![line.program()], line.args()].concat());
    (preset.engine == Some(Engine::NcclTests)).then(|| Launch {
        folder: args.nccl_tests_dir.clone().or(usual.folder.clone()),
        launcher: words.map(str::to_owned).collect(),
        more_args: preset.args.clone(),
        ..usual
    })
}

fn command_line(launch: &Launch, case: &Case) -> Result<(Collective, Vec<String>)> {
    let Test::Collective(collective, program) = &case.test else {
        unreachable!("the cases have been checked");
    };
    // Always pass these flags, because nccl-tests' defaults have changed between releases.
    let mut flags = case.flags.clone();
    let series = case.series()?;
    flags.extend(
        [
            ('b', series.min_bytes),
            ('e', series.max_bytes),
            ('w', series.warm_ups.into()),
        ]
        .map(|(flag, value)| (flag, value.to_string())),
    );
    Ok((
        *collective,
        launch.command_line(program, &flags, &case.env)?,
    ))
}

fn launched(
    launch: &Launch,
    case: &Case,
    yields: bool,
    sheet: &mut BenchOutput,
) -> Result<(Vec<Finding>, Vec<Run>)> {
    let (collective, line) = command_line(launch, case)?;
    let mut gave_way = false;
    let output = launch.run(&line, &case.env, || {
        gave_way = yields && lock::is_node_wanted();
        gave_way
    })?;
    if gave_way {
        return Ok((
            vec![Trouble::general("", Cause::GaveWay).finding()],
            Vec::new(),
        ));
    }
    sheet.table(&output.stdout);
    eprint!("{}", output.stderr);
    let (findings, runs): (Vec<_>, Vec<_>) = launch
        .judge(&output, collective, &case.env)?
        .into_iter()
        .unzip();
    Ok((findings, runs.into_iter().flatten().collect()))
}

fn plan(cases: &[Case], launch: Option<&Launch>, mut report: Report) -> Result<Verdict> {
    for case in cases {
        let line = match launch {
            Some(launch) => {
                shlex::try_join(command_line(launch, case)?.1.iter().map(String::as_str))?
            }
            None => case.title(),
        };
        report.line(one_line(&line, usize::MAX))?;
        report.append("plan", &line)?;
    }
    report.finish()
}
