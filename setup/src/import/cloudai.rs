//! cloudai's NCCL tests as presets of `gpuwarden bench`.

use anyhow::{Context, Result, anyhow, bail, ensure};
use gpuwarden_bench::workload;
use gpuwarden_bench::workload::FLAGS;
use gpuwarden_policy::nccl::env;
use serde_json::Value;
use toml::Table;

use super::remainder::{Item, NO_EQUIVALENT, Remainder};
use super::{Draft, Fate, Imported, nested, parsed, put};

const TEMPLATE: &str = "test_template_name";

/// Where cloudai's defaults are not ours.
const DEFAULTS: [(&str, &str); 3] = [("ngpus", "1"), ("minbytes", "32M"), ("maxbytes", "32M")];

pub fn import(text: &str) -> Result<Imported> {
    let keys = toml::from_str(text).map_err(|error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        let line = before.filter(|byte| *byte == b'\n').count() + 1;
        anyhow!("line {line} is not TOML: {}", error.message())
    })?;
    let (mut file, mut draft) = (Remainder::new("", keys), Draft::default());
    match file.take("Tests").map(|tests| tests.value) {
        None => {
            ensure!(
                file.has(TEMPLATE),
                "it has neither {TEMPLATE} nor [[Tests]], so it is no test or scenario of cloudai's"
            );
            test(file, None, &mut draft)?;
        }
        Some(Value::Array(tests)) => {
            for (index, entry) in tests.into_iter().enumerate() {
                let Value::Object(keys) = entry else {
                    bail!("Tests[{index}] is not a table");
                };
                scenario_entry(Remainder::new(&format!("Tests[{index}]"), keys), &mut draft)?;
            }
            file.leave(&mut draft, why_not);
        }
        Some(_) => bail!("its tests are not written as [[Tests]], which cloudai now needs too"),
    }
    draft.finish("cloudai")
}

fn why_not(key: &str) -> &'static str {
    match key {
        "name" | "description" => "only a label",
        "test_name" => "that test is defined in a file of its own; import that one",
        "num_nodes" | "nodes" | "time_limit" => "give it to the srun that starts `gpuwarden bench`",
        "docker_image_url" | "extra_container_mounts" => {
            "the built-in engine needs no container; for nccl-tests in one, set bench.launcher"
        }
        _ if key.starts_with("agent") => {
            "every combination is run, and the highest bus bandwidth is named"
        }
        _ => NO_EQUIVALENT,
    }
}

fn scenario_entry(mut entry: Remainder, draft: &mut Draft) -> Result<()> {
    let spec = entry.table("test_spec");
    if entry.has(TEMPLATE) || spec.has(TEMPLATE) {
        let id = entry.take("id");
        let (definition, rest) = if spec.has(TEMPLATE) {
            (spec, entry)
        } else {
            (entry, spec)
        };
        rest.leave(draft, why_not);
        return test(definition, id, draft);
    }
    spec.leave(draft, why_not);
    entry.leave(draft, why_not);
    Ok(())
}

fn test(mut test: Remainder, id: Option<Item>, draft: &mut Draft) -> Result<()> {
    if let Some(template) = test
        .take(TEMPLATE)
        .filter(|name| !name.text().eq_ignore_ascii_case("NcclTest"))
    {
        let why = format!(
            "{} is no NCCL test, so all of it is left out",
            template.text()
        );
        draft.note(Fate::NotImported, &template.key, &why);
        return Ok(());
    }
    let name = id.or_else(|| test.take("name")).map(|name| name.text());
    let name = name
        .filter(|name| !name.is_empty())
        .context("a test has no name")?;
    let key = ["bench", "presets", &name];
    let earlier = draft
        .table
        .get("bench")
        .and_then(|bench| bench["presets"].get(&name));
    ensure!(earlier.is_none(), "two tests are named {name:?}");

    let mut arguments = test.table("cmd_args");
    let subtests = arguments.take("subtest_name").map(|names| names.texts());
    let mut preset = nested(
        &["tests"],
        subtests.unwrap_or(vec!["all_reduce_perf_mpi".into()]),
    );
    for (flag, value) in DEFAULTS {
        put(&mut preset, &["flags", flag], value.into());
    }
    for flag in &FLAGS {
        if let Some(item) = arguments.take(flag.long) {
            put(
                &mut preset,
                &["flags", flag.long],
                one_or_list(item.texts()),
            );
        }
    }
    arguments.leave(draft, why_not);
    extra_arguments(&mut test, &mut preset, draft)?;
    test.table("extra_env_vars").sort(draft, |_, name, item| {
        let values = item.texts();
        if !env::is_name(name) || values.iter().any(|value| needs_shell(value)) {
            return Some((
                Fate::NotImported,
                "it needs a shell; export it before `gpuwarden bench`",
            ));
        }
        put(&mut preset, &["env", name], one_or_list(values));
        None
    });
    test.leave(draft, why_not);

    let checked = parsed::<workload::Settings>(&nested(&key, preset.clone()))
        .and_then(|settings| settings.presets[&name].beyond_built_in());
    let beyond = checked.with_context(|| format!("the test {name:?}"))?;
    if beyond.is_some() || preset.contains_key("args") {
        preset.insert("engine".into(), "nccl-tests".into());
        draft.note(
            Fate::Changed,
            &name,
            "only nccl-tests can run it; set bandwidth.nccl_tests_dir or bench.launcher",
        );
    } else {
        let how = format!(
            "ngpus counts for each task, so run it as cloudai does: srun -N2 --ntasks-per-node=8 gpuwarden bench --preset {}",
            shlex::try_quote(&name).unwrap_or_default()
        );
        draft.note(Fate::Changed, &name, &how);
    }
    put(&mut draft.table, &key, preset.into());
    Ok(())
}

fn needs_shell(text: &str) -> bool {
    text.contains(['$', '`'])
}

fn one_or_list(mut values: Vec<String>) -> toml::Value {
    match values.len() {
        1 => values.remove(0).into(),
        _ => values.into(),
    }
}

/// Imports `extra_cmd_args`. They come last on cloudai's command line, so they override other
/// flags. Older files have them as one string.
fn extra_arguments(test: &mut Remainder, preset: &mut Table, draft: &mut Draft) -> Result<()> {
    let Some(extra) = test.take("extra_cmd_args") else {
        return Ok(());
    };
    let line = match &extra.value {
        Value::Object(pairs) => {
            let pair = |(flag, value): (&String, &Value)| {
                let item = Item {
                    key: flag.clone(),
                    value: value.clone(),
                };
                format!("{flag} {}", item.texts().join(","))
            };
            pairs.iter().map(pair).collect::<Vec<_>>().join(" ")
        }
        _ => extra.texts().join(" "),
    };
    if needs_shell(&line) {
        draft.note(
            Fate::NotImported,
            &extra.key,
            "it needs a shell; give it to `gpuwarden bench`",
        );
        return Ok(());
    }
    let words = shlex::split(&line)
        .with_context(|| format!("{} has a quote that is not closed", extra.key))?;
    let (mut words, mut others) = (words.into_iter(), Vec::new());
    while let Some(word) = words.next() {
        let (name, attached) = word
            .split_once('=')
            .map_or((&*word, None), |(name, value)| (name, Some(value)));
        let known = FLAGS
            .iter()
            .find(|flag| name == format!("--{}", flag.long) || name == format!("-{}", flag.short));
        let Some(flag) = known else {
            others.push(word);
            continue;
        };
        let value = attached.map(str::to_owned).or_else(|| words.next());
        let value = value.with_context(|| format!("{name} in {} has no value", extra.key))?;
        put(
            preset,
            &["flags", flag.long],
            one_or_list(value.split(',').map(str::to_owned).collect()),
        );
    }
    if !others.is_empty() {
        preset.insert("args".into(), others.into());
    }
    Ok(())
}
