//! A release, in the form that kube-rs can watch.

use std::borrow::Cow;

use helmrelease::keys;
use kube::Resource;
use kube::api::ObjectMeta;
use kube::runtime::watcher;
use serde::{Deserialize, Deserializer};

use super::ApiError;
use crate::release::Release;

/// A release, with the little metadata that kube-rs needs to watch it.
#[derive(Clone, Debug)]
pub struct Watched {
    metadata: ObjectMeta,
    pub release: Release,
}

pub fn failure(error: watcher::Error) -> ApiError {
    use watcher::Error::{InitialListFailed, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error.into(),
        error => ApiError::unanswered(error.to_string()),
    }
}

impl<'de> Deserialize<'de> for Watched {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let release = Release::deserialize(deserializer)?;
        let metadata =
            ObjectMeta { resource_version: Some(release.resource_version.clone()), ..ObjectMeta::default() };
        Ok(Self { metadata, release })
    }
}

impl Resource for Watched {
    type DynamicType = ();
    type Scope = k8s_openapi::NamespaceResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        keys::KIND.into()
    }

    fn group((): &()) -> Cow<'_, str> {
        keys::GROUP.into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v2".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        "helmreleases".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
