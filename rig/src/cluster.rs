//! A control plane with the CRDs and a Flux.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use crate::api::{items, object, path_of, text, yaml_documents};
use crate::control_plane::{ControlPlane, Role};
use crate::flux::{RealFlux, RealGit, StandIn};
use crate::wait::wait_until;
use crate::{tools, volumes};

pub struct Cluster {
    pub plane: ControlPlane,
    pub stand_in: StandIn,
    pub real_flux: Option<RealFlux>,
    pub real_git: Option<RealGit>,
}

impl Cluster {
    pub async fn start() -> Result<Arc<Self>> {
        let plane = ControlPlane::start(Role::Management).await?;
        install_crds(&plane, true).await?;
        plane.api.apply(&object("v1", "Namespace", "", "flux-system")).await?;
        let real_flux = match tools::named_by("HELM_CONTROLLER")? {
            Some(program) => Some(RealFlux::start(&program, &plane).await?),
            None => None,
        };
        let real_git = RealGit::start(&plane).await?;
        Ok(Arc::new(Self { stand_in: StandIn::start(&plane), real_flux, real_git, plane }))
    }

    /// Its claims stay Pending. For measurements, which provisioning would distort.
    pub async fn without_volumes() -> Result<Arc<Self>> {
        let cluster = Self::start().await?;
        volumes::stop_providing(&cluster.plane.api).await?;
        Ok(cluster)
    }

    /// With no CRDs yet, and no real Flux.
    pub async fn bare() -> Result<Arc<Self>> {
        let plane = ControlPlane::start(Role::Management).await?;
        Ok(Arc::new(Self { stand_in: StandIn::start(&plane), real_flux: None, real_git: None, plane }))
    }
}

/// The rig's own CRDs accept anything. With `upstream`, those in RIG_CRDS replace them.
pub async fn install_crds(plane: &ControlPlane, upstream: bool) -> Result<()> {
    let own: Vec<Value> = yaml_serde::from_str(include_str!("../fixtures/crds.yaml"))?;
    let mut crds: Vec<Value> = own.iter().map(minimal_crd).collect();
    if let Some(folder) = tools::named_by("RIG_CRDS")?.filter(|_| upstream) {
        for file in std::fs::read_dir(folder)? {
            crds.extend(yaml_documents(&std::fs::read_to_string(file?.path())?)?);
        }
    }
    let by_path: BTreeMap<String, Value> = crds.into_iter().map(|crd| (path_of(&crd), crd)).collect();
    for crd in by_path.values() {
        plane.api.apply(crd).await?;
    }
    for crd in by_path.values() {
        let spec = &crd["spec"];
        let stored = items(&spec["versions"]).iter().find(|version| version["storage"] == true);
        let version = stored.map_or("", |version| text(&version["name"]));
        let path = format!("/apis/{}/{version}/{}", text(&spec["group"]), text(&spec["names"]["plural"]));
        wait_until(&path, async || Ok(plane.api.get(&path).await?.is_some())).await?;
    }
    Ok(())
}

fn minimal_crd(of: &Value) -> Value {
    let name = format!("{}.{}", text(&of["plural"]), text(&of["group"]));
    let mut crd = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", &name);
    crd["spec"] = json!({
        "group": of["group"],
        "scope": of["scope"],
        "names": {"kind": of["kind"], "plural": of["plural"]},
        "versions": [{
            "name": of["version"], "served": true, "storage": true, "subresources": {"status": {}},
            "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
        }],
    });
    crd
}
