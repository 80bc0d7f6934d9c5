//! The rig's volumes, on which every other scenario's word about data rests.

use crate::support::*;

#[test]
fn an_uninstall_destroys_a_volume_unless_its_class_retains_it() -> Result<()> {
    scenario(async |rig| {
        let class = json!({"spec": {"storageClassName": rig::volumes::RETAIN}});
        let retained = merged(claim(&rig.namespace, "retained"), &class);
        let db = rig.install_with("db", with_objects(json!([retained]))).await?;
        let (plain, retained): (Disk, Disk) =
            (db.write("rows").await?, db.write_to("retained", "more").await?);
        assert_eq!(plain.read().await?, "rows");

        db.delete().await?;
        db.uninstalled().await?;
        assert!(plain.read().await.is_err());
        plain.destroyed().await?;
        assert_eq!(retained.read().await?, "more");
        Ok(())
    })
}
