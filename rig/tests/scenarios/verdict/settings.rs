//! Commands answer by the settings that the chart publishes.

use crate::cli::limited;
use crate::prunes::*;
use crate::support::*;

#[test]
fn a_tenants_commands_use_them_flags_override_them_and_an_assumption_is_said() -> Result<()> {
    scenario(async |rig| {
        let orders = thing(rig, &rig.namespace, "orders");
        rig.api.apply(&thing_crd(rig)).await?;
        apply_custom(rig, &thing(rig, &rig.namespace, "unrelated")).await?;
        let values = json!({"volume": false, "clusterRole": false, "objects": [orders]});
        rig.install_with("db", json!({"spec": {"values": values}})).await?;
        let reads = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}]);
        let tenant = limited(rig, "tenant", reads).await?;
        // What it destroys, and whether it had to assume.
        let preview = async |flags: &str| {
            let output = rig.cli(&format!("preview db -o json --kubeconfig {tenant} {flags}")).await?;
            anyhow::Ok((listed(&output.json()?["releases"][0]["destroys"]), output.stderr.contains("assum")))
        };
        let before = preview("").await?;

        let kind = format!("Thing.{}.example.com", rig.namespace);
        let _guard = rig.guard(json!({"protection": {"moreKinds": [kind]}})).await?;
        assert_eq!(preview("").await?, (vec![format!("Thing {}/orders", rig.namespace)], false));
        assert_eq!(preview("--data-kinds Other.example.com").await?, (Vec::new(), false));
        assert_eq!(before, (Vec::new(), true));
        Ok(())
    })
}
