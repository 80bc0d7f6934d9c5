//! `diff`: what merging one rendered tree over another would destroy. It needs no cluster, and renders nothing.

mod summary;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Context, anyhow, ensure};
use serde::Serialize;

use self::summary::Summary;
use super::args::{Diff, FailOn};
use super::{FINDINGS, input};
use guard_model::manifest::{Reference, SharedReader};
use guard_model::settings::Settings;
use guard_model::tree::{self, Tree};
use guard_model::verdict::report::{Gap, Verdict};

/// As a main thread has. The parser recurses.
const STACK: usize = 8 << 20;

#[derive(Serialize)]
struct Environment {
    name: String,
    #[serde(flatten)]
    verdict: Verdict,
}

#[derive(Serialize)]
struct Report<'a> {
    environments: &'a [Environment],
}

pub fn run(args: &Diff) -> anyhow::Result<u8> {
    ensure!(
        args.before != Path::new("-") || args.after != Path::new("-"),
        "only one side can be standard input"
    );
    let mut settings = Settings { features: Vec::new(), ..Settings::default() };
    args.data.apply(&mut settings);
    let environments = match args.environments {
        true => each_environment(args, &settings)?,
        false => {
            vec![Environment { name: String::new(), verdict: compare(&args.before, &args.after, &settings)? }]
        }
    };
    let summary = Summary::of(environments.iter().map(|it| (it.name.as_str(), &it.verdict)));
    match environments.as_slice() {
        [only] if !args.environments => {
            args.output.emit(&only.verdict, || summary.plain(), || summary.markdown())
        }
        all => args.output.emit(&Report { environments: all }, || summary.plain(), || summary.markdown()),
    }?;
    let fails = summary.unapproved > 0 || (args.fail_on.contains(&FailOn::Unknown) && summary.unknown > 0);
    Ok(if fails { FINDINGS } else { 0 })
}

/// One that is new has nothing to lose.
fn each_environment(args: &Diff, settings: &Settings) -> anyhow::Result<Vec<Environment>> {
    let by_name = |folder: &Path| {
        let mut all = BTreeMap::new();
        for path in input::entries(folder)? {
            let name = if path.is_dir() { path.file_name() } else { path.file_stem() };
            let name = name.unwrap_or_default().to_string_lossy().into_owned();
            ensure!(
                all.insert(name.clone(), path).is_none(),
                "{} has two environments named {name}",
                folder.display()
            );
        }
        ensure!(!all.is_empty(), "{} has no environments", folder.display());
        Ok::<BTreeMap<String, PathBuf>, anyhow::Error>(all)
    };
    let (after, mut environments) = (by_name(&args.after)?, Vec::new());
    for (name, before) in by_name(&args.before)? {
        let mut verdict = Verdict::default();
        match after.get(&name) {
            Some(after) => {
                verdict = compare(&before, after, settings).with_context(|| format!("environment {name}"))?
            }
            None => {
                let cause = format!("{} has no output of it", args.after.display());
                verdict
                    .objects
                    .unknown
                    .push(Gap::Unread(Reference::new("", "environment", "", &name), cause));
            }
        }
        environments.push(Environment { name, verdict });
    }
    Ok(environments)
}

fn compare(before: &Path, after: &Path, settings: &Settings) -> anyhow::Result<Verdict> {
    let shared = SharedReader::default();
    let (before, after): (Tree, Tree) = thread::scope(|scope| {
        let reader =
            thread::Builder::new().stack_size(STACK).spawn_scoped(scope, || input::tree(before, &shared))?;
        let after = input::tree(after, &shared);
        anyhow::Ok((reader.join().map_err(|_| anyhow!("cannot read {}", before.display()))??, after?))
    })?;
    drop(shared);
    tree::diff(before, after, settings)
}
