//! `preview`: what a deletion or a change in Git would destroy. It needs nothing installed.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, bail, ensure};

use super::args::{self, Format, PreviewFormat};
use super::session::Session;
use super::{ERROR, FINDINGS, output, report, stakes};
use crate::manifest::{self, MOST_BYTES, ManifestError, Object};
use crate::object::Target;
use crate::release::Key;
use crate::stakes::verdict::report::{Gap, Verdict};

pub async fn run(session: &Session, args: &args::Preview) -> anyhow::Result<u8> {
    let verdict = match &args.kustomization {
        Some(key) => {
            let read =
                |path: &Path| read_manifests(path).with_context(|| format!("cannot read {}", name_of(path)));
            stakes::of_kustomization(session, key, args.filename.as_deref().map(read).transpose()?).await?
        }
        None => of_chosen(session, &args.chosen).await?,
    };
    let emit = |format: Format| output::emit(format, &verdict, || report::plain(&verdict));
    match args.output {
        PreviewFormat::Table => emit(Format::Table),
        PreviewFormat::Json => emit(Format::Json),
        PreviewFormat::Yaml => emit(Format::Yaml),
        PreviewFormat::Markdown => output::print(&report::markdown(&verdict)),
    }?;
    Ok(match (verdict.count(|lists| lists.unknown.len()), verdict.count(|lists| lists.destroys.len())) {
        (1.., _) => ERROR,
        (0, 1..) => FINDINGS,
        (0, 0) => 0,
    })
}

/// One name that is wrong does not hide the others' results.
async fn of_chosen(session: &Session, args: &args::Chosen) -> anyhow::Result<Verdict> {
    let (mut releases, mut missing) = (Vec::new(), Vec::new());
    if args.names.is_empty() {
        releases = session.choose(Some(&session.namespace), args.selector.as_ref()).await?;
    }
    for name in &args.names {
        match session.find(name).await? {
            Some(release) => releases.push(release),
            None => missing.push(session.key(name)),
        }
    }
    if let Some(key) = missing.first().filter(|_| releases.is_empty()) {
        session.require_namespace().await?;
        bail!("there is no HelmRelease {key}");
    }
    let mut verdict = stakes::of_deleting(session, &releases, false).await?;
    let gap = |key: Key| Gap::Unread(Target::release(key).reference(), "there is none".to_owned());
    verdict.objects.unknown.extend(missing.into_iter().map(gap));
    Ok(verdict)
}

fn name_of(path: &Path) -> String {
    if path == "-" { "standard input".to_owned() } else { path.display().to_string() }
}

fn read_manifests(path: &Path) -> anyhow::Result<Vec<Object>> {
    let input: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    input.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MOST_BYTES, ManifestError::TooLarge);
    Ok(manifest::read(str::from_utf8(&bytes).context("it is not UTF-8")?)?)
}
