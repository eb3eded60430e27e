//! The job_submit.lua module, inside slurmctld.

use gpuwarden_tests::lab::PLUGIN;

use crate::*;

const SITE_SCRIPT: &str = r#"
local gpuwarden = dofile("/usr/share/gpuwarden/job_submit.lua")
table.insert(gpuwarden.whole_node, "site1")
table.insert(gpuwarden.shared, "site2")
function slurm_job_submit(job_desc, part_list, submit_uid) return gpuwarden.submit(job_desc) end
function slurm_job_modify(job_desc, job_rec, part_list, modify_uid) return gpuwarden.modify(job_desc, job_rec) end
"#;

fn with_module(plugstack: &str) -> Cluster {
    Cluster::start(Setup {
        plugstack: plugstack.into(),
        job_submit: Some(SITE_SCRIPT.into()),
        ..Setup::default()
    })
}

#[test]
fn a_request_is_made_exclusive_however_it_was_written_and_the_user_is_told_once() {
    let cluster = with_module(PLUGIN);
    for (options, directive) in [
        ("", "-C nvperf"),
        ("--oversubscribe", "-C h100,nvperf"),
        ("--exclusive=user", "--prefer=nvperf"),
        ("-C nvperf", ""),
    ] {
        let job = cluster.sbatch(options, &format!("#SBATCH {directive}\nncu"));
        assert_eq!(
            job.said.matches("so this job asks for --exclusive").count(),
            1,
            "{}",
            job.said
        );
        has(job.completes(), OPEN);
    }
}

#[test]
fn it_reads_the_grammar_as_the_prolog_does() {
    let cluster = with_module("");
    let expressions = "nvperf perf site1 site2 nvperf2 h100 h100|nvperf nvperf|h100 nvperf*1 [nvperf*1] [nvperf|ib] \
                       (h100|ib)&nvperf (nvperf|ib)&h100 (nvperf&ib)|(nvperf&h100) (nvperf&ib)|h100 h100|ib&nvperf \
                       nvperf&ib|h100 [(nvperf&ib)*1] [(h100&ib)*1]&nvperf nvperf|perf";
    for expression in expressions.split_whitespace() {
        let requests = |name| gpuwarden_policy::constraint::requests(expression, name).unwrap();
        let job = cluster.sbatch(&format!("--hold -C '{expression}'"), "");
        assert_eq!(
            job.field("OverSubscribe") == "NO" && job.said.contains("--exclusive"),
            ["nvperf", "perf", "site1"].into_iter().any(requests),
            "{expression}"
        );
    }
}

#[test]
fn a_preference_no_longer_displaces_the_constraint() {
    let cluster = with_module(PLUGIN);
    for prefer in ["h100", "h100|ib", "[h100|ib]", "h100*1"] {
        let job = cluster.sbatch("", &format!("#SBATCH -C nvperf --prefer={prefer}\nncu"));
        has(&job.said, "added nvperf to --prefer");
        has(job.completes(), OPEN);
    }
    let job = cluster.sbatch("--hold -C site2 --prefer=ib", "");
    lacks(&job.said, "--exclusive");
    has(
        cluster.alice(&format!("scontrol show job {}", job.id)).out,
        "Prefer=ib&site2",
    );
}

#[test]
fn nor_does_one_that_is_added_to_a_queued_job() {
    let cluster = with_module(PLUGIN);
    let job = cluster.sbatch("--hold -C nvperf", "ncu");
    let ran = cluster.alice(&format!(
        "scontrol update job {0} prefer=h100 && scontrol release {0}",
        job.id
    ));
    assert_eq!(ran.code, 0, "{}", ran.out);
    has(job.completes(), OPEN);
}

#[test]
fn a_job_with_shards_is_refused_rather_than_left_in_the_queue() {
    let cluster = Cluster::start(Setup {
        shards: 2,
        job_submit: Some(SITE_SCRIPT.into()),
        ..Setup::default()
    });
    let job = cluster.sbatch("--gres=shard:1", "#SBATCH -C nvperf\ntrue");
    lacks(&job.said, "--exclusive");
    has(job.fails(), "job refused on n1");
}
