//! Whose a pause is, and what others may do to it.

use super::*;

#[test]
fn a_bulk_command_touches_only_its_own() -> Result<()> {
    scenario(async |rig| {
        let old = rig.seed("old", suspension(json!({}))).await?;
        let _guard = rig.guard(json!({})).await?;
        let (db, eves) = tokio::try_join!(rig.seed("db", json!({})), rig.seed("eves", json!({})))?;
        by(rig, "eve", "suspend eves --reason migration").await?.ok()?;

        let said = by(rig, "alice", "suspend --all --reason INC-4").await?.ok()?;
        assert_eq!(old.annotation(SUSPENDED_BY).await?, Value::Null);
        assert_has(&said, "/old is skipped: it is already suspended by someone who left no name");
        assert_has(&said, "/eves is skipped: it is already suspended by eve (migration)");
        assert_one_error(by(rig, "alice", "suspend old --reason INC-4").await?, "--force");

        let plan = by(rig, "alice", "resume --all --dry-run -o json").await?.json()?;
        let outcomes: Value =
            items(&plan["objects"]).iter().map(|it| (text(&it["name"]), it["outcome"].clone())).collect();
        assert_eq!(outcomes, json!({"db": "resumed", "eves": "skipped", "old": "skipped"}));
        assert!(plan["dryRun"] == true && db.is_suspended().await?);
        by(rig, "alice", "resume --all --no-wait").await?.ok()?;
        assert_eq!(try_join_all([&db, &eves, &old].map(Release::is_suspended)).await?, [false, true, true]);
        assert_one_error(by(rig, "alice", "resume --reason migration").await?, "suspended by eve");
        Ok(())
    })
}

#[test]
fn a_takeover_ends_the_old_owners_claim_and_deadline() -> Result<()> {
    scenario(async |rig| {
        let (_guard, db) = (rig.guard(json!({})).await?, rig.seed("db", json!({})).await?);
        let standing = async || {
            let it = rig.cli("status -o json").await?.json()?["releases"][0].take();
            anyhow::Ok(json!([it["owner"], it["user"], it["reason"], it["until"].is_string()]))
        };
        by(rig, "alice", "suspend db --reason first --for 1s").await?.ok()?;
        by(rig, "bob", "suspend db --reason second --force").await?.ok()?;
        assert_eq!(standing().await?, json!(["bob", "bob", "second", false]));
        assert_has(
            told(rig, &db.manifest, "SuspensionTakenOver").await?.concat(),
            "bob took over the suspension of alice (first)",
        );
        assert_one_error(by(rig, "alice", "resume db").await?, "suspended by bob (second)");

        for (flags, has_deadline) in [("--for 1h", true), ("", true), ("--no-deadline", false)] {
            by(rig, "bob", &format!("suspend db --reason second {flags}")).await?.ok()?;
            assert_eq!(standing().await?[3], has_deadline, "{flags}");
        }
        by(rig, "alice", "resume db --force --no-wait").await?.ok()?;
        assert_has(
            told(rig, &db.manifest, "SuspensionEnded").await?.concat(),
            "alice ended the suspension of bob (second), after ",
        );
        assert_eq!(db.annotation(SUSPEND_UNTIL).await?, Value::Null);
        Ok(())
    })
}

#[test]
fn a_groups_pause_is_its_members_alone() -> Result<()> {
    scenario(async |rig| {
        let (_guard, db) = (rig.guard(json!({})).await?, rig.seed("db", json!({})).await?);
        by(rig, "alice", "suspend db --owner oncall --reason first").await?.ok()?;
        for command in ["suspend db --owner oncall --reason mine", "resume db", "handover db --to eve"] {
            assert_one_error(by(rig, "eve", command).await?, "suspended by oncall (first)");
        }
        by(rig, "bob", "suspend db --reason second").await?.ok()?;
        assert_eq!(db.annotation(SUSPENDED_BY).await?, "oncall");
        by(rig, "bob", "handover db --to developers").await?.ok()?;
        assert_one_error(by(rig, "bob", "resume db").await?, "suspended by developers (second)");
        by(rig, "eve", "resume --owner developers --no-wait").await?.ok()?;
        assert_has(
            told(rig, &db.manifest, "SuspensionEnded").await?.concat(),
            "eve ended the suspension of developers (second)",
        );
        Ok(())
    })
}

#[test]
fn delete_and_orphan_respect_anothers_pause() -> Result<()> {
    scenario(async |rig| {
        let (_guard, _sidecar) = running(rig, json!({})).await?;
        let (web, db) = tokio::try_join!(rig.install_with("web", stateless()), rig.install("db"))?;
        by(rig, "alice", "suspend web db --reason restore").await?.ok()?;
        for command in ["delete web --yes", "delete db --orphan --yes", "orphan db"] {
            let refused = by(rig, "eve", command).await?;
            assert_eq!(refused.code, 2, "{command}: {refused:?}");
            assert_has(refused.stderr, "suspended by alice (restore), and you are eve");
        }
        assert!(web.get().await?.is_some() && db.annotation(DELETION_POLICY).await?.is_null());

        by(rig, "eve", "orphan db --force").await?.ok()?;
        assert_has(told(rig, &db.manifest, "SuspensionChanged").await?.concat(), "alice (restore)");
        by(rig, "eve", "delete web --yes --force").await?.ok()?;
        assert_has(
            told(rig, &web.manifest, "SuspensionEnded").await?.concat(),
            "eve deleted the release, and so ended",
        );
        web.uninstalled().await
    })
}

#[test]
fn what_matches_nothing_is_an_error() -> Result<()> {
    scenario(async |rig| {
        let db = rig.install("db").await?;
        for command in
            ["preview", "status", "audit", "teardown --yes", "orphan", "suspend --reason r", "resume"]
        {
            assert_one_error(rig.cli(&format!("{command} -l team=typo")).await?, "has the labels team=typo");
        }
        for command in ["status", "outcomes", "volumes", "suspend --all --reason r"] {
            let output = rig.shell(&format!("helmrelease-guard -n misspelt {command}")).await?;
            assert_one_error(output, "there is no namespace misspelt");
        }
        rig.cli("suspend db --reason INC-42").await?.ok()?;
        assert_one_error(rig.cli("resume --reason INC-4").await?, "has the reason INC-4");
        assert!(db.is_suspended().await?);

        let preview = rig.cli("preview typo db -o json").await?;
        let report = preview.json()?;
        assert_eq!((preview.code, &report["releases"][0]["release"]["name"]), (2, &json!("db")));
        assert_has(&report["objects"]["unknown"], "/typo: there is none");
        Ok(())
    })
}
