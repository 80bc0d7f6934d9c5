//! What the common paths ask of the API server. The benchmarks time them.

use rig::process::scratch_file;
use rig::proxy::{Call, Proxy};

use crate::support::*;

#[test]
fn a_deletion_waits_for_its_record_and_not_for_its_event() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(no_policy(json!({}))).await?;
        let sidecar = guard.sidecar().await?;
        let db = rig.install_with("db", always_fenced()).await?;
        db.fenced().await?;
        db.orphan().await?;
        db.delete().await?;
        guard.event("Orphaned").await?;
        // Setting the fence may lose a race and be tried again, so those writes are not counted.
        let lets_go = |body: &Value| body["metadata"]["finalizers"].is_array() && !has_finalizer(body, FENCE);
        let step = |call: &Call| match () {
            () if call.body["data"]["record.json"].is_string() => Some("record"),
            () if call.patches("db") && lets_go(&call.body) => Some("let go"),
            () => (call.body["reason"] == "Orphaned").then_some("event"),
        };
        let steps: Vec<&str> = sidecar.proxy.calls(Call::is_write).iter().filter_map(step).collect();
        assert!(steps.starts_with(&["record", "let go", "event"]), "{steps:?}");
        db.gone().await
    })
}

#[test]
fn audit_reads_a_leak_once() -> Result<()> {
    scenario(async |rig| {
        let (here, proxy) = (&rig.namespace, Proxy::start(rig.api.clone()).await?);
        rig.api.create(&records::seeded_with(here, here, "db", &[claim(here, "data")])?).await?.ok()?;
        let kubeconfig = scratch_file("kubeconfig", proxy.kubeconfig().to_string())?;
        let report =
            rig.cli(&format!("audit -o json --kubeconfig {}", kubeconfig.display())).await?.json()?;
        assert_eq!(report["findings"][0]["destroys"], json!([format!("PersistentVolumeClaim {here}/data")]));
        let paths: Vec<String> =
            proxy.calls(|call| call.path.contains("/secrets")).into_iter().map(|call| call.path).collect();
        let secrets = format!("/api/v1/namespaces/{here}/secrets");
        assert_eq!(paths, [secrets.clone(), format!("{secrets}/sh.helm.release.v1.db.v1")]);
        Ok(())
    })
}
