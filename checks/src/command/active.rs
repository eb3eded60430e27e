//! A site's program that needs the node to itself, such as `dcgmi diag`.

use anyhow::Result;
use gpuwarden_policy::config::Config;
use gpuwarden_policy::finding::Check;
use gpuwarden_policy::units::Span;

use super::probe::{judge, prepare};
use super::{Command, Name, Settings};
use crate::active::{ActiveCheck, Attempt, IdleNode, Measure};

struct ActiveCommand<'a> {
    config: &'a Config,
    node: &'a str,
    name: &'a Name,
    command: &'a Command,
}

pub fn all<'a>(
    config: &'a Config,
    node: &'a str,
) -> impl Iterator<Item = Box<dyn ActiveCheck + 'a>> {
    let active = config
        .get::<Settings>()
        .enabled()
        .filter(|(_, command)| command.active);
    active.map(move |(name, command)| {
        Box::new(ActiveCommand {
            config,
            node,
            name,
            command,
        }) as _
    })
}

impl ActiveCheck for ActiveCommand<'_> {
    fn check(&self) -> Check {
        Check::Command
    }

    fn subject(&self) -> Option<String> {
        Some(self.name.to_string())
    }

    fn settings(&self) -> serde_json::Value {
        let Command {
            run,
            env,
            fail_codes,
            expect_code,
            matches,
            ..
        } = self.command;
        // Results that were stored before the last two keys existed stay valid.
        match expect_code.is_none() && matches.is_empty() {
            true => serde_json::json!([run, env, fail_codes]),
            false => serde_json::json!([run, env, fail_codes, expect_code, matches]),
        }
    }

    fn lifetimes(&self) -> (Span, Span) {
        (self.command.validity, self.command.retry)
    }

    fn applies(&self) -> Result<bool> {
        Ok(true)
    }

    fn prepare(&self) -> Attempt<Measure<'_>> {
        Ok(Box::new(|idle: &IdleNode, _| {
            let process = prepare(self.config, self.node, self.command);
            let output = idle.supervise(process, self.command.timeout())?;
            let finding = judge(self.name, self.command, output);
            idle.require_still_idle(&finding)?;
            Ok((finding, Vec::new()))
        }))
    }
}
