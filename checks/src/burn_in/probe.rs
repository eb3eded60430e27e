//! Keeping the node under load: training and the bandwidth check in turn, with the GPUs read meanwhile.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use gpuwarden_host::command::poll;
use gpuwarden_host::record::{self, State};
use gpuwarden_policy::finding::{Check, Finding, Verdict};

use super::{CHECK, Load, Settings, judge};
use crate::active::Mode;
use crate::checker::Checker;
use crate::training::probe::TrainingCheck;
use crate::{gpu, schedule, training};

/// A round of training is made to last about this long, so that starting it is a small part.
const ROUND: Duration = Duration::from_secs(120);
const BETWEEN_READINGS: Duration = Duration::from_secs(5);

/// Enough to tell a warm GPU from a cold one, however short the time.
const LEAST_ROUNDS: usize = 3;

/// Ends early at a failure, or if the node cannot be loaded. Nothing is stored, and nothing drained.
pub fn run(checker: &Checker, time: Duration) -> Load {
    let (load, has_ended) = (Mutex::new(Load::default()), AtomicBool::new(false));
    let (config, start) = (checker.config, Instant::now());
    let first = gpu::probe::health_readings(config);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let (mut before, mut is_last) = (first, false);
            while !is_last {
                let pause = BETWEEN_READINGS.min(time / 20);
                is_last = poll(pause, || has_ended.load(Ordering::Relaxed).then_some(())).is_some();
                let gpus = gpu::probe::health_readings(config);
                load.lock()
                    .expect("no thread panics")
                    .add_reading(&gpus, &before);
                before = Some(gpus).filter(|it| !it.is_empty()).unwrap_or(before);
            }
        });
        rounds(checker, time, &load);
        has_ended.store(true, Ordering::Relaxed);
    });
    Load {
        seconds: start.elapsed().as_secs(),
        ..load.into_inner().expect("no thread panics")
    }
}

/// The passive checks once, and the events that the health check has found.
pub fn look(checker: &Checker) -> Load {
    let (mut state, mut load) = (unsnoozed(), Load::default());
    load.add_findings(open_events(&state));
    load.add_findings(checker.look(&mut state));
    load
}

/// A copy of the node's state, which keeps its own place in the kernel log. A snooze must not get
/// faulty hardware accepted, so it has only those on the site's own checks.
fn unsnoozed() -> State {
    let mut state = record::read();
    let snoozes = &mut state.record.snoozes;
    snoozes.retain(|snooze| matches!(snooze.what.check, Check::Host | Check::Command));
    state
}

/// Between two parts of a burn-in, only the health check reads the kernel log.
fn open_events(state: &State) -> Vec<Finding> {
    let events = state
        .record
        .confirmed_faults()
        .filter(|fault| fault.finding.event);
    events.map(|fault| fault.finding.clone()).collect()
}

fn rounds(checker: &Checker, time: Duration, load: &Mutex<Load>) {
    let (config, start) = (checker.config, Instant::now());
    let load = || load.lock().expect("no thread panics");
    let (training, bandwidth) = (
        TrainingCheck::new(config, &checker.slurm.node),
        schedule::bandwidth(checker),
    );
    let (least_steps, target) = (
        config.get::<training::Settings>().steps,
        ROUND.min(time / 8),
    );
    let (mut state, mut steps) = (unsnoozed(), least_steps);
    load().add_findings(open_events(&state));
    let mut look = || {
        let findings = checker.look(&mut state);
        load().add_findings(findings);
    };
    look();
    for round in 1.. {
        let began = Instant::now();
        let found = match checker
            .claim(Check::Training, Mode::Look)
            .and_then(|idle| training.under_load(&idle, steps))
        {
            Ok((found, outcome)) => {
                load().add_training(&outcome);
                found
            }
            Err(found) => *found,
        };
        let factor = (target.as_secs_f64() / began.elapsed().as_secs_f64()).min(8.0);
        steps = ((f64::from(steps) * factor) as u32).clamp(least_steps, training::MOST_STEPS);
        let trained = checker.classify(&record::read().record, found);
        let measured = bandwidth.run(Mode::TryConfig).finding;
        let obstacle = [&trained, &measured]
            .into_iter()
            .find(|it| !it.is_result())
            .map(not_loaded);
        load().add_busbw(measured.measured.map(|it| it.busbw));
        // The bandwidth check measures a failure twice by itself.
        load().add_finding(measured, 2);
        load().add_finding(trained, 1);
        look();
        let has_failed = Verdict::of(&judge(&load(), config.get::<Settings>())) == Verdict::Fail;
        if has_failed || obstacle.is_some() || (round >= LEAST_ROUNDS && start.elapsed() >= time) {
            load().add_findings(obstacle.filter(|_| !has_failed));
            return;
        }
    }
}

fn not_loaded(why: &Finding) -> Finding {
    let message = format!(
        "the burn-in was cut short, as the {} check gave no result: {}",
        why.check, why.message
    );
    Finding::new(CHECK, Verdict::Error, "not-loaded", message)
        .advise("Put that right, and run `gpuwarden accept` again.")
}
