//! What is read of a StatefulSet, a Deployment, a DaemonSet or a CronJob.

use k8s_openapi::api::apps::v1::StatefulSetPersistentVolumeClaimRetentionPolicy;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Workload {
    pub metadata: ObjectMeta,
    spec: Spec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    volume_claim_templates: Vec<Workload>,
    template: Option<Box<Workload>>,
    job_template: Option<Box<Workload>>,
    volumes: Vec<Volume>,
    persistent_volume_claim_retention_policy: StatefulSetPersistentVolumeClaimRetentionPolicy,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    persistent_volume_claim: Option<Mount>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Mount {
    claim_name: String,
}

impl Workload {
    /// For each of a StatefulSet's claim templates, what comes before the ordinal in the names of its claims.
    pub fn claim_prefixes(&self) -> Vec<String> {
        let name = self.metadata.name.as_deref().unwrap_or_default();
        let templates =
            self.spec.volume_claim_templates.iter().filter_map(|claim| claim.metadata.name.as_ref());
        templates.map(|template| format!("{template}-{name}-")).collect()
    }

    pub fn deletes_claims_when_scaled(&self) -> bool {
        self.spec.persistent_volume_claim_retention_policy.when_scaled.as_deref() == Some("Delete")
    }

    pub fn mounts(&self, claim: &str) -> bool {
        let Spec { template, job_template, volumes, .. } = &self.spec;
        let mut mounts = volumes.iter().filter_map(|volume| volume.persistent_volume_claim.as_ref());
        mounts.any(|mount| mount.claim_name == claim)
            || template.iter().chain(job_template).any(|inner| inner.mounts(claim))
    }
}
