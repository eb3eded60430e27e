//! The built-in profiles, and a site's additions and overrides.

use std::sync::LazyLock;

use anyhow::{Result, anyhow, bail, ensure};
use serde::Deserialize;

use super::{Detect, Hardware, Limit, Machine, Network};
use crate::lease::Sidecar;
use crate::machine::per_gpu;
use crate::nccl::env::{self, Env};
use crate::text::nearest;

macro_rules! data_files {
    ($($name:literal),* $(,)?) => {
        [$(($name, include_str!(concat!("../../machines/", $name, ".toml")))),*]
    };
}

/// A profile comes after the one that it is based on.
const BUILT_IN: &[(&str, &str)] = &data_files![
    "hgx-a100-8",
    "hgx-h100-8",
    "hgx-h200-8",
    "hgx-b200-8",
    "gb200-nvl72",
    "gb300-nvl72",
    "a3-highgpu-8g",
    "a3-megagpu-8g",
    "a3-ultragpu-8g",
    "a4-highgpu-8g",
    "azure-nd-a100-v4",
    "azure-nd-h100-v5",
    "azure-nd-h200-v5",
    "aws-p4d",
    "aws-p5",
];

/// Sites may have given these names to profiles of their own, before they were built in.
const YIELDING: [&str; 3] = ["hgx-b200-8", "gb200-nvl72", "gb300-nvl72"];

/// A profile as written: whatever it leaves out comes from its base.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    base: Option<String>,
    aliases: Option<Vec<String>>,
    description: Option<String>,
    gpus: Option<u32>,
    gpu_models: Option<Vec<String>>,
    #[serde(deserialize_with = "crate::pcie::lanes")]
    pcie_width: Option<u32>,
    detect: Option<Detect>,
    #[serde(deserialize_with = "env::deserialize")]
    env: Env,
    networks: Option<Vec<Network>>,
    sidecars: Option<Vec<Sidecar>>,
    limits: Option<Vec<Limit>>,
    per_gpu: Option<per_gpu::Limits>,
}

/// The machine profiles. `None` means the built-in ones alone, which are parsed on first use
/// because that takes a tenth of a quick health check's time.
#[derive(Clone, Debug)]
pub struct Catalog(Option<Vec<Machine>>);

static PARSED: LazyLock<Vec<Machine>> = LazyLock::new(|| {
    let mut catalog = Catalog(Some(Vec::new()));
    for (name, text) in BUILT_IN {
        let profile = toml::from_str(text).expect("built-in profiles parse");
        catalog
            .add(name, profile)
            .expect("built-in profiles are valid");
    }
    let mark = |machine| Machine {
        built_in: true,
        ..machine
    };
    catalog.0.into_iter().flatten().map(mark).collect()
});

impl Catalog {
    /// The names and aliases of the built-in profiles that have sidecars. Those sidecars run only
    /// where the config names the profile.
    pub const BUILT_IN_WITH_SIDECARS: [&str; 1] = ["a3-megagpu-8g"];

    pub fn built_in() -> Catalog {
        Catalog(None)
    }

    pub fn all(&self) -> &[Machine] {
        self.0.as_ref().unwrap_or_else(|| &PARSED)
    }

    /// The devices that the site's own profiles name as data networks.
    pub fn listed_devices(&self) -> impl Iterator<Item = &str> {
        let own = self.0.iter().flatten().filter(|machine| !machine.built_in);
        let networks = own.flat_map(Machine::data_networks);
        networks.filter_map(|network| Some(network.device_and_port()?.0))
    }

    pub fn find(&self, name: &str) -> Result<&Machine> {
        self.position(name).map(|at| &self.all()[at]).ok_or_else(|| {
            let closest = nearest(name, self.all().iter().flat_map(names)).unwrap_or_default();
            anyhow!("unknown machine {name:?}; did you mean {closest:?}? `gpuwarden machines` lists them")
        })
    }

    /// The last profile that fits, so a site's own beats a cloud's, which beats a generic one.
    pub fn detect(&self, hardware: &Hardware) -> Option<&Machine> {
        let fits = |m: &&Machine| m.applies_when_detected() && m.describes(hardware);
        self.all().iter().rfind(fits)
    }

    /// Like [`detect`](Self::detect), but it also considers the `hardware_only` profiles.
    pub fn identify(&self, hardware: &Hardware) -> Option<&Machine> {
        self.all()
            .iter()
            .rfind(|machine| machine.describes(hardware))
    }

    /// Adds a machine, or amends the one that has this name.
    pub fn add(&mut self, name: &str, profile: Profile) -> Result<()> {
        let is_claimed = |machine: &Machine| {
            let is_it = |word: &str| machine.name.eq_ignore_ascii_case(word.trim());
            let stands_alone = profile.gpus.is_some() || profile.base.is_some();
            machine.built_in
                && YIELDING.contains(&&*machine.name)
                && !profile.base.as_deref().is_some_and(is_it)
                && (is_it(name) && stands_alone
                    || profile.aliases.iter().flatten().any(|alias| is_it(alias)))
        };
        self.own().retain(|machine| !is_claimed(machine));
        let existing = self.position(name);
        let own = match existing {
            Some(at) => self.all()[at].clone(),
            None => Machine {
                name: name.to_owned(),
                ..Machine::default()
            },
        };
        let mut machine = match &profile.base {
            Some(base) => Machine {
                name: own.name,
                aliases: own.aliases,
                detect: own.detect,
                ..self.find(base)?.clone()
            },
            None => own,
        };
        profile.apply_to(&mut machine)?;
        for alias in &machine.aliases {
            if let Some(at) = self.position(alias).filter(|at| Some(*at) != existing) {
                bail!("the alias {alias:?} already names {}", self.all()[at].name);
            }
        }
        ensure!(
            machine.gpus > 0,
            "the new machine {name:?} needs `gpus`, or a `base` to start from"
        );
        match existing {
            Some(at) => self.own()[at] = machine,
            None => self.own().push(machine),
        }
        Ok(())
    }

    fn own(&mut self) -> &mut Vec<Machine> {
        self.0.get_or_insert_with(|| PARSED.clone())
    }

    fn position(&self, name: &str) -> Option<usize> {
        let is_it = |own: &str| own.eq_ignore_ascii_case(name.trim());
        self.all()
            .iter()
            .position(|machine| names(machine).any(is_it))
    }
}

fn names(machine: &Machine) -> impl Iterator<Item = &str> {
    std::iter::once(&machine.name)
        .chain(&machine.aliases)
        .map(String::as_str)
}

impl Profile {
    fn apply_to(self, machine: &mut Machine) -> Result<()> {
        fn replace<T>(field: &mut T, value: Option<T>) {
            if let Some(value) = value {
                *field = value;
            }
        }
        // A limit is for a number of ranks, so it does not carry over to another GPU count.
        let other_size = self.gpus.is_some_and(|gpus| gpus != machine.gpus);
        if other_size || self.limits.as_ref().is_some_and(Vec::is_empty) {
            machine.limits.clear();
        }
        // Other GPUs may be cards, which are often wired with fewer lanes.
        if self.gpu_models.is_some() {
            machine.pcie_width = None;
        }
        machine.built_in = false;
        replace(&mut machine.aliases, self.aliases);
        replace(&mut machine.description, self.description);
        replace(&mut machine.gpus, self.gpus);
        replace(&mut machine.gpu_models, self.gpu_models);
        replace(&mut machine.pcie_width, self.pcie_width.map(Some));
        replace(&mut machine.detect, self.detect.map(Some));
        replace(&mut machine.networks, self.networks);
        replace(&mut machine.sidecars, self.sidecars);
        replace(&mut machine.per_gpu, self.per_gpu);
        machine.env = env::overlaid(&machine.env, &self.env);

        let mut limits = self.limits.unwrap_or_default();
        for limit in &mut limits {
            limit.validate()?;
            limit.bind(&machine.env);
            machine
                .limits
                .retain(|inherited| !limit.replaces(inherited));
        }
        for (at, limit) in limits.iter().enumerate() {
            ensure!(
                !limits[..at].iter().any(|earlier| limit.replaces(earlier)),
                "two {} limits are for the same nodes and environment, so the second would never apply; keep one",
                limit.collective
            );
        }
        machine.limits.splice(0..0, limits);
        Ok(())
    }
}
