//! A HelmRelease or a Kustomization, as far as its pause goes.

use anyhow::Context;
use helmrelease::keys;
use helmrelease::write::Write;

use crate::cli::session::Session;
use guard_client::{ApiResult, marks};
use guard_model::kustomization::Kustomization;
use guard_model::object::{Kind, Target};
use guard_model::pause::Pause;
use guard_model::plan::Edit;
use guard_model::release::Release;

#[derive(Clone)]
pub enum Subject {
    Release(Box<Release>),
    Kustomization(Box<Kustomization>),
}

impl Subject {
    pub async fn read(session: &Session, target: &Target) -> anyhow::Result<Self> {
        if target.kind == Kind::Release {
            return Ok(session.require(&target.key).await?.into());
        }
        let found = session.cluster.kustomization(&target.key).await?;
        Ok(found.with_context(|| format!("there is no {target}"))?.into())
    }

    pub fn target(&self) -> Target {
        match self {
            Self::Release(it) => it.target(),
            Self::Kustomization(it) => Target::kustomization(it.key.clone()),
        }
    }

    pub fn uid(&self) -> &str {
        match self {
            Self::Release(it) => &it.uid,
            Self::Kustomization(it) => &it.marked.uid,
        }
    }

    pub fn release(&self) -> Option<&Release> {
        if let Self::Release(it) = self { Some(it) } else { None }
    }

    pub fn is_deleting(&self) -> bool {
        match self {
            Self::Release(it) => it.deleting,
            Self::Kustomization(it) => it.is_deleting(),
        }
    }

    pub fn pause(&self, session: &Session) -> Option<Pause> {
        match self {
            Self::Release(it) => it.pause(&session.settings.owner_annotations),
            Self::Kustomization(it) => it.pause(&session.settings.owner_annotations),
        }
    }

    /// The policy would clear a release's annotations too, but it may be down or absent.
    pub fn resumption(&self, session: &Session) -> Write {
        let owners = &session.settings.owner_annotations;
        let write = match self {
            Self::Release(it) if it.is_marked_orphan() => {
                Write::end_suspension(it, owners).remove(keys::DELETION_POLICY)
            }
            Self::Release(it) => Write::end_suspension(it, owners),
            Self::Kustomization(_) => keys::suspension_keys(owners).fold(Write::default(), Write::remove),
        };
        write.suspended(false)
    }

    /// To the very version that was read.
    pub async fn write(&self, session: &Session, write: Write) -> ApiResult<()> {
        let version = match self {
            Self::Release(it) => &it.resource_version,
            Self::Kustomization(it) => &it.marked.resource_version,
        };
        let edit = Edit { annotations: write.annotations, suspend: write.suspend, ..Edit::default() };
        session.cluster.patch(&marks::path(&self.target()), &edit.patch_of(self.uid(), version)).await
    }
}

impl From<Release> for Subject {
    fn from(release: Release) -> Self {
        Self::Release(Box::new(release))
    }
}

impl From<Kustomization> for Subject {
    fn from(kustomization: Kustomization) -> Self {
        Self::Kustomization(Box::new(kustomization.without_inventory()))
    }
}
