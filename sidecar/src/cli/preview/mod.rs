//! `preview`: what a deletion or a change in Git would destroy. It needs nothing installed.

pub mod text;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, bail, ensure};
use helmrelease::keys;
use helmrelease::write::Write;

use super::args::{self, Data, Format, PreviewFormat};
use super::session::Session;
use super::{ERROR, FINDINGS, output};
use crate::manifest::{self, MOST_BYTES, ManifestError, Object};
use crate::plan::Settings;
use crate::preview::Walk;
use crate::preview::report::{Forecast, Preview};
use crate::release::Release;

const DOING: &str = "Reading releases";

pub async fn run(session: &Session, args: &args::Preview) -> anyhow::Result<u8> {
    let preview = match &args.kustomization {
        Some(key) => {
            let read =
                |path: &Path| read_manifests(path).with_context(|| format!("cannot read {}", name_of(path)));
            let manifests = args.filename.as_deref().map(read).transpose()?;
            let (settings, kinds, progress) =
                (session.settings(), args.data.kinds(), output::progress(DOING));
            let mut walk = start(session, &settings, &kinds, &key.namespace).await?;
            walk.change_kustomization(key, manifests).await?;
            walk.finish(|| progress.inc(1)).await
        }
        None => of_releases(session, &args.data, &chosen(session, &args.chosen).await?, false).await?,
    };
    let emit = |format: Format| output::emit(format, &preview, || text::plain(&preview));
    match args.output {
        PreviewFormat::Table => emit(Format::Table),
        PreviewFormat::Json => emit(Format::Json),
        PreviewFormat::Yaml => emit(Format::Yaml),
        PreviewFormat::Markdown => output::print(&text::markdown(&preview)),
    }?;
    Ok(match (preview.count(|lists| lists.unknown.len()), preview.count(|lists| lists.destroys.len())) {
        (1.., _) => ERROR,
        (0, 1..) => FINDINGS,
        (0, 0) => 0,
    })
}

async fn start<'a>(
    session: &'a Session,
    settings: &'a Settings,
    kinds: &'a [String],
    namespace: &str,
) -> anyhow::Result<Walk<'a>> {
    let walk = Walk::start(&session.cluster, settings, kinds, namespace).await?;
    if !walk.sees_all {
        output::warn(&format!(
            "you may not list HelmReleases outside {namespace}, so dependents and successors there are not shown"
        ));
    }
    Ok(walk)
}

pub async fn of_releases(
    session: &Session,
    data: &Data,
    releases: &[Release],
    as_orphans: bool,
) -> anyhow::Result<Preview> {
    let (settings, kinds, progress) = (session.settings(), data.kinds(), output::progress(DOING));
    let mut walk = start(session, &settings, &kinds, &session.namespace).await?;
    for release in releases {
        let mut release = release.clone();
        if as_orphans {
            Write::orphan(&release, &[], "", "").apply(&mut release);
        }
        walk.delete_release(release.key());
        walk.index.insert(Rc::new(release));
    }
    Ok(walk.finish(|| progress.inc(1)).await)
}

pub fn require_no_successor(preview: &Preview) -> anyhow::Result<()> {
    for Forecast { release, successor, .. } in preview.uninstalls() {
        if let Some(successor) = successor {
            bail!(
                "HelmRelease {successor} uses the Helm release of {release}, so nothing was deleted. To leave it to that one, delete {release} with --orphan"
            );
        }
    }
    Ok(())
}

/// Fails before anything is deleted, where the guard would refuse halfway.
pub fn require_no_dependents(preview: &Preview) -> anyhow::Result<()> {
    for forecast in &preview.releases {
        if let Some(dependent) = forecast.waits_for.iter().flatten().next() {
            bail!(
                "HelmRelease {} is needed by {dependent}, so nothing was deleted. Delete that too, or set {}=true on it",
                forecast.release,
                keys::IGNORE_DEPENDENTS
            );
        }
    }
    Ok(())
}

async fn chosen(session: &Session, args: &args::Chosen) -> anyhow::Result<Vec<Release>> {
    session.require_namespace().await?;
    if !args.names.is_empty() {
        return session.find_all(&args.names).await;
    }
    Ok(session.cluster.releases(Some(&session.namespace), &args.labels()).await?)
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
