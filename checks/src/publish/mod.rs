//! Publishing the node's summary through Slurm, and answering the requests that are left there.
//!
//! Slurm has no way to change a field only if it is unchanged. So each write follows a read at once,
//! and the administrator's command looks again a moment later.

pub mod requests;
mod versions;

use anyhow::Result;
use gpuwarden_host::record::{self, State};
use gpuwarden_host::{lock, log, node};
use gpuwarden_policy::config::{NodeField, StatusSettings};
use gpuwarden_policy::finding::{Advice, Finding, Verdict};
use gpuwarden_policy::record::{Input, Stage};
use gpuwarden_policy::summary::{
    Fields, MOST_REQUESTS, Obstacle, Problem, Published, Request, Summary,
};

use crate::checker::Checker;
use crate::{metrics, published, registry, stalled};

pub struct Publisher<'a> {
    checker: &'a Checker<'a>,
    /// Why the config cannot be read. The checker then has the defaults.
    bad_config: Option<String>,
}

impl<'a> Publisher<'a> {
    pub fn new(checker: &'a Checker<'a>) -> Self {
        Publisher {
            checker,
            bad_config: None,
        }
    }

    /// Only a node that has published before does so now, since its config may have turned that off.
    pub fn with_bad_config(checker: &'a Checker<'a>, error: &anyhow::Error) -> Self {
        Publisher {
            checker,
            bad_config: Some(format!("{error:#}")),
        }
    }

    fn field(&self, published: &Published) -> NodeField {
        match &self.bad_config {
            Some(_) if published.digest.is_none() => NodeField::None,
            Some(_) => published.field,
            None => self.checker.config.settings.status.field,
        }
    }

    fn settings(&self, published: &Published) -> StatusSettings {
        let mut settings = self.checker.config.settings.status.clone();
        settings.field = self.field(published);
        settings
    }

    fn summary(&self, state: &State) -> Summary {
        let (config, node, now) = (self.checker.config, &self.checker.slurm.node, node::now());
        let mut active = registry::active_checks(config, node);
        active.retain(|check| self.bad_config.is_none() && check.applies().unwrap_or(true));
        let active = Vec::from_iter(active.iter().map(|check| check.source()));
        let stalled = stalled::warnings(&state.record, config, now);
        let mut summary =
            Summary::of_record(&state.record, &config.settings, (&stalled, &active), now);
        match &self.bad_config {
            Some(why) => {
                let found = Finding::new("gpuwarden", Verdict::Error, "bad-config", why)
                    .diagnose(Advice::config("No check runs until this is put right."));
                summary.problems.push(Problem::new(&found, now));
            }
            None => {
                (summary.kind, summary.has) =
                    (versions::kind(config, node), versions::at_hand(state))
            }
        }
        summary
    }

    /// Whether a health check has cause to call slurmctld. This itself calls nothing.
    pub fn needs_call(&self, state: &State) -> bool {
        let published = published::read().unwrap_or_default();
        published.needs_call(
            &self.summary(state),
            &self.settings(&published),
            node::now(),
        )
    }

    pub fn is_due(&self) -> bool {
        let published = published::read().unwrap_or_default();
        let (summary, settings) = (self.summary(&record::read()), self.settings(&published));
        published.is_due(&summary, &settings, node::now())
    }

    /// Publishes, and carries out the waiting requests. Without `may_work`, which only the holder of
    /// the health check's lock has, it takes only snoozes and notes.
    pub fn answer_requests(&self, may_work: bool) {
        let mut taken = self.exchange(may_work, |_| {});
        while let Some(request) = taken {
            log::warning(format!("{} has asked for `{}`", request.by, request.action));
            let (verdict, text) = match requests::run(&self.checker.slurm.node, &request) {
                Ok(reply) => (reply.verdict, reply.text()),
                Err(error) => (Verdict::Error, format!("{error:#}")),
            };
            let answer = request.answer(Some(verdict), &text, node::now());
            taken = self.exchange(true, |published| published.answers.push(answer));
        }
    }

    /// One read and at most one write. Returns a request that is now this process's to carry out.
    fn exchange(&self, may_work: bool, change: impl FnOnce(&mut Published)) -> Option<Request> {
        let _only_one = lock::wait_for_named("publish.lock")
            .map_err(log::error)
            .ok()?;
        let before = published::read().unwrap_or_default();
        let mut published = before.clone();
        change(&mut published);
        let taken = self
            .read_and_write(&mut published, may_work)
            .unwrap_or_else(|error| {
                published.obstacle = Some(Obstacle::Failed(format!("{error:#}")));
                None
            });
        if published == before {
            return taken;
        }
        published::write(&published);
        let kind = |it: &Published| it.obstacle.as_ref().map(std::mem::discriminant);
        if let Some(warning) = published
            .warning(&self.settings(&published))
            .filter(|_| kind(&published) != kind(&before))
        {
            log::warning(format!("{}. {}", warning.message, warning.advice));
        }
        // The metrics say how publishing went. Whoever holds the lock writes them anyway.
        if self.checker.config.settings.metrics.textfile.is_some()
            && let Ok(Some(locked)) = record::Locked::try_take()
        {
            metrics::write_textfile(self.checker.config, &locked.state).unwrap_or_else(log::error);
        }
        taken
    }

    fn read_and_write(&self, published: &mut Published, may_work: bool) -> Result<Option<Request>> {
        let (slurm, settings) = (&self.checker.slurm, self.settings(published));
        let mut rest = published.has.clone();
        if published.is_due(&self.summary(&record::read()), &settings, node::now()) {
            rest = versions::the_rest(self.checker.config);
        }
        let (mut in_slurm, mut fields) = slurm.fields()?;
        let is_unknown_drain =
            in_slurm.own_drain().is_some() && record::read().record.drain.is_none();
        if is_unknown_drain && self.bad_config.is_none() {
            self.checker.tell(Input::Drained, true);
            (in_slurm, fields) = slurm.fields()?;
        }
        // Changing the record can wait for a lock, so the field is then read again.
        while self.take_quick_requests(&fields, published)? {
            (in_slurm, fields) = slurm.fields()?;
        }
        let (state, now) = (record::read(), node::now());
        let found = fields
            .entry()
            .map(|(_, entry)| entry.clone())
            .unwrap_or_default();
        if fields.is_sites(settings.field) {
            (published.field, published.digest) = (settings.field, None);
            published.next = settings.next_time(&slurm.node, now);
            published.obstacle = Some(Obstacle::FieldInUse);
            return Ok(None);
        } else if in_slurm.would_lose_reason() {
            return Ok(None);
        }

        let mut entry = found.clone();
        published
            .answers
            .iter()
            .for_each(|answer| entry.add_answer(answer.clone()));
        entry
            .requests
            .retain(|request| !published.taken.contains(&request.id));
        entry.drop_old_answers(now);
        let may_work = may_work && self.bad_config.is_none();
        let taken = may_work
            .then(|| entry.take_request(&state.record, now))
            .flatten();

        let mut summary = self.summary(&state);
        let (digest, is_due) = (summary.digest(), published.is_due(&summary, &settings, now));
        summary.listens = summary.stage != Stage::InService
            || in_slurm.is_out_of_use()
            || !entry.requests.is_empty();
        let is_as_published = found.summary.as_ref().is_some_and(|own| {
            Some(&own.at) == published.times.last()
                && own.listens == summary.listens
                && own.stage == published.stage
        });
        if !is_due && is_as_published && entry == found {
            (published.must_look, published.obstacle) = (false, None);
            return Ok(None);
        }
        (summary.at, summary.next) = (now, settings.next_time(&slurm.node, now));
        rest.extend(std::mem::take(&mut summary.has));
        summary.has = rest;
        found
            .summary
            .iter()
            .for_each(|earlier| summary.continue_from(earlier));
        entry.summary = Some(summary.clone());
        let changes = fields.changes(settings.field, &entry).unwrap_or_default();
        if !changes.is_empty() {
            slurm.set_fields(&changes)?;
        }
        published.note(&summary, digest, settings.field);
        published
            .taken
            .extend(taken.as_ref().map(|request: &Request| request.id));
        published
            .taken
            .drain(..published.taken.len().saturating_sub(4 * MOST_REQUESTS));
        if settings.field == NodeField::None {
            *published = Published::default();
        }
        Ok(taken)
    }

    /// Takes the snoozes and notes into the record. Says whether there were any.
    fn take_quick_requests(&self, fields: &Fields, published: &mut Published) -> Result<bool> {
        let Some((_, entry)) = fields.entry().filter(|_| self.bad_config.is_none()) else {
            return Ok(false);
        };
        // A diskless node has lost its note with its record.
        let note = entry
            .summary
            .as_ref()
            .and_then(|summary| summary.note.as_ref());
        if let Some(note) = note
            .filter(|note| published.digest.is_none() && !record::read().record.knows_note(note))
        {
            self.checker.tell(Input::Note(note.clone()), false);
        }
        let is_new =
            |request: &&Request| request.is_quick() && !published.taken.contains(&request.id);
        let quick = Vec::from_iter(entry.requests.iter().filter(is_new));
        for request in &quick {
            let now = node::now();
            let text = requests::take_quick(self.checker, request, now)?;
            log::warning(format!("at the request of {}: {text}", request.by));
            published.taken.push(request.id);
            published
                .answers
                .push(request.answer(Some(Verdict::Pass), &text, now));
        }
        Ok(!quick.is_empty())
    }
}
