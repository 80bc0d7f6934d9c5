//! What `diff` reads, and what it calls unknown.

use rig::process::scratch;

use super::*;
use crate::cli::assert_one_error;

const LOST: [&str; 1] = ["PersistentVolumeClaim apps/data"];

fn utf_16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
}

/// The same objects, as tools and people write them.
fn forms(objects: &[Value]) -> Result<Vec<Vec<u8>>> {
    let (clean, list) = (yaml(objects)?, json!({"apiVersion": "v1", "kind": "List", "items": objects}));
    let texts = [
        clean.replace('\n', "\r\n"),
        format!("\u{feff}# rendered\n{clean}---\n"),
        clean.replace("\nmetadata:\n", "\nmetadata:\n  annotations: null\n"),
        clean
            .replace("  interval: 1h\n", "  interval: 1h\n  upgrade:\n  suspend: no\n")
            .replace("prune: true", "prune: Yes"),
        objects.iter().map(|it| format!("{it:#}\n")).collect(),
        objects.iter().map(Value::to_string).collect(),
        objects.iter().map(|it| format!("---\n{it}\n")).collect(),
        json!(objects).to_string(),
        list.to_string(),
        yaml(&[list])?,
    ];
    let wide = [utf_16(&clean, u16::to_le_bytes), utf_16(&clean, u16::to_be_bytes)];
    Ok(texts.map(String::into_bytes).into_iter().chain(wide).collect())
}

#[test]
fn a_tree_gives_the_same_answer_however_it_was_saved() -> Result<()> {
    block_on(async {
        let (before, after) = (repository(&["data"]), repository(&["data-v2"]));
        let clean = diff_bytes(yaml(&before)?, yaml(&after)?, "-o json").await?;
        assert_eq!((clean.code, destroyed(&clean.json()?)), (1, LOST.map(String::from).into()));
        for (index, (old, new)) in forms(&before)?.into_iter().zip(forms(&after)?).enumerate() {
            assert_eq!(diff_bytes(old, new, "-o json").await?.stdout, clean.stdout, "form {index}");
        }

        let folder = scratch("rendered");
        std::fs::create_dir_all(folder.join("deep/er"))?;
        std::fs::create_dir_all(folder.join(".git"))?;
        for (file, text) in [
            ("a.YAML", yaml(&before[..3])?),
            ("deep/b.yml", yaml(&before[3..4])?),
            ("deep/er/c.json", before[4].to_string()),
            ("deep/empty.yaml", String::new()),
            ("README.md", "[".to_owned()),
            (".git/x.yaml", "[".to_owned()),
        ] {
            std::fs::write(folder.join(file), text)?;
        }
        let new = scratch_file("after.yaml", yaml(&after)?)?;
        assert_eq!(diff_paths(&folder, &new, "-o json").await?.stdout, clean.stdout);
        std::fs::write(folder.join("staging.yaml"), yaml(&before)?)?;
        assert_one_error(diff_paths(&folder, &new, "").await?, "If those are different clusters");
        Ok(())
    })
}

#[test]
fn a_list_of_four_thousand_releases_is_read() -> Result<()> {
    let release = |index: usize| {
        merged(repository(&[])[2].clone(), &json!({"metadata": {"name": format!("r{index}")}}))
    };
    let list = |count: usize| {
        [json!({"apiVersion": "v1", "kind": "List", "items": (0..count).map(release).collect::<Value>()})]
    };
    assert_eq!(diff(&list(4000), &list(3999), "-o json")?.json()?["releases"][0]["release"]["name"], "r3999");
    Ok(())
}

#[test]
fn bad_input_is_an_error_that_names_the_cause() -> Result<()> {
    block_on(async {
        let clean = yaml(&repository(&["data"]))?;
        let laughs: String =
            (1..30).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9))).collect();
        for (input, cause) in [
            (Vec::new(), "has no objects"),
            (b"Error: the build failed".to_vec(), "lacks an apiVersion"),
            (format!("{clean}  {}: [\"", rig::PRIVATE).into(), "is not valid YAML"),
            (clean.replace("interval: 1h", "suspend: maybe").into(), "has the wrong type in spec.suspend"),
            (clean.replace("interval: 1h", "upgrade: true").into(), "has the wrong type in spec.upgrade"),
            (utf_16(&clean, u16::to_le_bytes)[2..].to_vec(), "UTF-16 with a byte order mark"),
            (clean.replace("---\n", "").into(), "no --- between them"),
            (b"a: caf\xe9".to_vec(), "it is not UTF-8"),
            (vec![b'['; 100_000], "100 levels"),
            (format!("a0: &a0 x\n{laughs}").into(), "aliases for over"),
        ] {
            let output = diff_bytes(&clean, input, "").await?;
            assert!(!output.stderr.contains(rig::PRIVATE));
            assert_one_error(output, cause);
        }
        let (small, huge) = (scratch_file("before.yaml", clean)?, scratch_file("huge.yaml", "")?);
        std::fs::File::options().write(true).open(&huge)?.set_len(513 << 20)?;
        assert_one_error(diff_paths(&small, &huge, "").await?, "larger than 512 MiB");
        assert_one_error(
            diff_paths(&small, Path::new("missing.yaml"), "").await?,
            "cannot read missing.yaml",
        );
        Ok(())
    })
}

#[test]
fn absence_is_neither_deletion_nor_safety() -> Result<()> {
    let whole = repository(&["data"]);
    let with = |more: Value| [whole.clone(), vec![more]].concat();
    let unrendered = &whole[..3];
    for (before, after, words) in [
        (&whole[..], unrendered, "no output of apps/db"),
        (&whole, &whole[..1], "no output of flux-system/apps"),
        (unrendered, &whole[..2], "the renderer printed none of it"),
        (unrendered, &whole, "the renderer printed none of it"),
        (&whole, &whole[1..], "no output of flux-system/root"),
        (&whole, &repository(&["${NAME}"]), "apps/${NAME}: it is named by a variable"),
        (&repository(&["da${TA}"]), &whole, "apps/da${TA}: it is named by a variable"),
        (&whole, &repository(&["ENC[AES256_GCM,data:c2VjcmV0,type:str]"]), "apps/ENC[...]: it is named by"),
        (&with(claim("apps", "loose")), &whole, "has no label that says whose it was"),
        (
            &with(of_kustomization("apps", object("v1", "Namespace", "", "team"))),
            &whole,
            "what Namespace team takes with it",
        ),
    ] {
        let said = diff(before, after, "")?.ok()?;
        assert!(
            said.starts_with("No unapproved loss was found, but not all could be checked"),
            "{words}: {said}"
        );
        assert_has(said, words);
        assert_eq!(diff(before, after, "--fail-on unknown")?.code, 1, "{words}");
    }
    // A name that was as unknown before hides no other's loss.
    let report = diff(&repository(&["data", "${NAME}"]), &repository(&["${NAME}"]), "-o json")?.json()?;
    assert_eq!(destroyed(&report), LOST);
    assert!(diff(&whole, &whole, "--fail-on unknown")?.ok()?.starts_with("This destroys no data."));
    Ok(())
}

#[test]
fn output_with_no_labels_is_one_kustomizations() -> Result<()> {
    let settings = object("v1", "ConfigMap", "apps", "settings");
    let output = diff(&[settings.clone(), claim("apps", "data")], std::slice::from_ref(&settings), "")?;
    assert_eq!(output.code, 1);
    assert_has(output.stdout, "first merge this annotation on PersistentVolumeClaim apps/data");
    diff(&[settings.clone(), approved(&claim("apps", "data"))], &[settings], "")?.ok().map(drop)
}

#[test]
fn a_volume_that_is_retained_is_not_destroyed() -> Result<()> {
    let class =
        merged(object("storage.k8s.io/v1", "StorageClass", "", "safe"), &json!({"reclaimPolicy": "Retain"}));
    for (storage, spec) in [
        (class, json!({"storageClassName": "safe"})),
        (object("v1", "PersistentVolume", "", "nfs"), json!({"volumeName": "nfs"})),
    ] {
        let after = [repository(&[]), vec![of_kustomization("apps", storage)]].concat();
        let data = of_release("db", merged(claim("apps", "data"), &json!({"spec": spec})));
        diff(&[after.clone(), vec![data]].concat(), &after, "--fail-on unknown")?.ok()?;
    }
    Ok(())
}

#[test]
fn an_approval_counts_only_from_above_and_never_past_a_confirm() -> Result<()> {
    let says = |objects: &[Value], index: usize, key: &str, value: &str| {
        let mut objects = objects.to_vec();
        objects[index] = annotated(&objects[index], json!({key: value}));
        objects
    };
    let (whole, dropped, removed) = (repository(&["data"]), repository(&[]), &repository(&[])[..2]);
    let (claim, confirmed) = ("PersistentVolumeClaim/apps/data", says(&whole, 2, DELETION_POLICY, "confirm"));
    let beside = of_kustomization("root", merged(whole[0].clone(), &json!({"metadata": {"name": "other"}})));
    let with_another = |objects: &[Value]| [objects, std::slice::from_ref(&beside)].concat();
    for (index, (before, after, code)) in [
        (whole.clone(), says(&dropped, 2, MAY_DESTROY, claim), 0),
        (whole.clone(), says(&dropped, 0, MAY_DESTROY, claim), 0),
        (whole.clone(), says(&dropped, 2, MAY_DESTROY, "PersistentVolumeClaim/apps/other"), 1),
        (says(&whole, 2, MAY_DESTROY, claim), dropped.clone(), 1),
        (with_another(&whole), says(&with_another(&dropped), 4, MAY_DESTROY, claim), 1),
        (says(&whole, 2, DELETION_POLICY, "uninstall"), removed.to_vec(), 0),
        (whole.clone(), says(removed, 0, DELETION_POLICY, "uninstall"), 0),
        (confirmed, says(removed, 0, MAY_DESTROY, "HelmRelease/apps/db"), 1),
        (says(&dropped, 2, DELETION_POLICY, "confirm"), removed.to_vec(), 1),
    ]
    .into_iter()
    .enumerate()
    {
        let output = diff(&before, &after, "")?;
        assert_eq!(output.code, code, "row {index}: {output:?}");
    }
    Ok(())
}

#[test]
fn a_namespace_approves_where_no_owner_is_in_the_input() -> Result<()> {
    let namespace = of_kustomization("root", object("v1", "Namespace", "", "apps"));
    let before = [repository(&["data"]), vec![namespace.clone()]].concat();
    let said = diff(&before, std::slice::from_ref(&namespace), "")?.stdout;
    assert_has(said, "annotate Namespace apps:\n  helmrelease-guard.io/may-destroy: HelmRelease/apps/db");
    diff(&before, &[annotated(&namespace, json!({MAY_DESTROY: "HelmRelease/apps/db"}))], "")?.ok().map(drop)
}

#[test]
fn a_version_is_part_of_a_charts_name_only_in_a_helm_repository() -> Result<()> {
    for (kind, lost) in [("HelmRepository", &LOST[..]), ("GitRepository", &[])] {
        let with_chart = |chart: &str| {
            let spec = json!({"chart": chart, "sourceRef": {"kind": kind, "name": "charts"}});
            let mut all = repository(&["data"]);
            all[2]["spec"]["chart"] = json!({"spec": spec});
            all
        };
        let report = diff(&with_chart("pg-9.6"), &with_chart("pg"), "-o json")?.json()?;
        assert_eq!(destroyed(&report), lost, "{kind}");
    }
    Ok(())
}
