//! What `make publish` has pushed to RIG_REGISTRY. `make test-release` runs these.

use base64::{Engine, engine::general_purpose::STANDARD};
use rig::guard::{Guard, required_values};
use rig::process::scratch;
use rig::tools;

use crate::adoption::manifests;
use crate::prunes::{depending_on, everything_on, held, in_use, installed};
use crate::support::*;

fn registry() -> Result<String> {
    std::env::var("RIG_REGISTRY").context("RIG_REGISTRY names no registry: run `make test-release`")
}

/// `podman run` with all that the Pod's spec asks of a runtime. Its network is the host's, where the API server is.
async fn podman_run(guard: &Guard<'_>, name: &str) -> Result<Vec<String>> {
    let pod = &guard.object("Deployment")?["spec"]["template"]["spec"];
    let (container, kubeconfig) = (&pod["containers"][0], guard.workload("Deployment", &[]).await?.1);
    let (outer, inner, cluster) =
        (&pod["securityContext"], &container["securityContext"], &kubeconfig["clusters"][0]["cluster"]);
    let account = scratch("account");
    std::fs::create_dir(&account)?;
    std::fs::write(account.join("token"), text(&kubeconfig["users"][0]["user"]["token"]))?;
    std::fs::write(account.join("ca.crt"), STANDARD.decode(text(&cluster["certificate-authority-data"]))?)?;
    std::fs::write(account.join("namespace"), &guard.namespace)?;
    // Podman's default profile is its RuntimeDefault.
    assert_eq!(outer["seccompProfile"]["type"], "RuntimeDefault");
    let mut words = podman()?;
    words.extend(
        [
            "run",
            "--rm",
            "--network=host",
            "--ulimit=nofile=1024",
            "--ulimit=nproc=1024",
            "--read-only-tmpfs=false",
        ]
        .map(String::from),
    );
    words.extend([
        format!("--name={name}"),
        format!("--user={}:{}", outer["runAsUser"], outer["runAsGroup"]),
        format!("--read-only={}", inner["readOnlyRootFilesystem"]),
        format!("--cap-drop={}", text(&inner["capabilities"]["drop"][0])),
        format!("--memory={}", text(&container["resources"]["limits"]["memory"]).replace("Mi", "m")),
        format!("--volume={}:/var/run/secrets/kubernetes.io/serviceaccount:ro", account.display()),
        "--env=KUBERNETES_SERVICE_HOST=127.0.0.1".to_owned(),
        format!(
            "--env=KUBERNETES_SERVICE_PORT={}",
            text(&cluster["server"]).rsplit(':').next().unwrap_or_default()
        ),
    ]);
    words.extend(
        (inner["allowPrivilegeEscalation"] == false).then(|| "--security-opt=no-new-privileges".to_owned()),
    );
    words.push(text(&container["image"]).to_owned());
    Ok(words)
}

fn podman() -> Result<Vec<String>> {
    let storage = format!("CONTAINERS_STORAGE_CONF={}", std::env::var("CONTAINERS_STORAGE_CONF")?);
    Ok([
        "env",
        "PATH=/usr/sbin:/usr/bin:/bin",
        &storage,
        "podman",
        "--runtime=runc",
        "--cgroup-manager=cgroupfs",
    ]
    .map(String::from)
    .into())
}

#[test]
#[ignore = "make test-release runs it"]
fn the_image_runs_as_the_chart_says() -> Result<()> {
    scenario(async |rig| {
        let image = format!("{}/helmrelease-guard:{}", registry()?, env!("CARGO_PKG_VERSION"));
        let guard = rig.guard(merged(everything_on()?, &json!({"sidecar": {"image": image}}))).await?;
        let name = format!("rig-{}", std::process::id());
        let sidecar =
            guard.prepare_sidecar().await?.through(podman_run(&guard, &name).await?).spawn().await?;
        let inspect = format!("{} inspect {name}", podman()?.join(" "));
        let story = async {
            sidecar.leads().await?;
            let container = &guard.object("Deployment")?["spec"]["template"]["spec"]["containers"][0];
            for probe in ["livenessProbe", "readinessProbe"] {
                assert_eq!(sidecar.probe(text(&container[probe]["httpGet"]["path"])).await?, 200);
            }
            let running = rig.shell(&inspect).await?.json()?[0].take();
            assert_eq!(
                json!([running["OCIRuntime"], running["HostConfig"]["Memory"]]),
                json!(["runc", 256 << 20])
            );
            let of_process =
                |file: &str| std::fs::read_to_string(format!("/proc/{}/{file}", running["State"]["Pid"]));
            for line in ["Uid:\t65532", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"] {
                assert_has(of_process("status")?, line);
            }
            assert_has(of_process("mountinfo")?, " / ro,");

            let db = rig.install("db").await?;
            db.marked(HOLDS, true).await?;
            db.suspend_as("ann").await?;
            db.fenced().await?;
            rig.api.delete(&db.path).await?.refused()?;
            rig.cli("delete db --yes").await?.ok()?;
            db.uninstalled().await
        };
        let told = futures::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(story)).await;
        // Whatever happened, since the container is not the rig's child.
        sidecar.stop().await?;
        told.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        sidecar.logs("drained").await.map(drop)
    })
}

/// deploy/, aimed at the registry. The rig's chart stands in for Kubewarden's three, whose Pods could not run.
async fn from_the_registry(rig: &Rig) -> Result<Vec<Value>> {
    let (registry, mut objects) = (registry()?, Vec::new());
    let labels = json!({"labels": {flux::LABEL: flux::REAL}});
    for object in manifests(&registry)? {
        let patch = match (text(&object["kind"]), text(&object["metadata"]["name"])) {
            ("HelmRepository", _) => {
                json!({"spec": {"type": "oci", "url": format!("oci://{registry}/charts"), "insecure": true}})
            }
            (_, name) => {
                let mut values = json!({"policy": required_values()?["policy"]});
                if name.starts_with("kubewarden") {
                    let (folder, chart) = (scratch("chart").display().to_string(), tools::fixture_chart());
                    let copy = format!(
                        "cp -r {} {folder} && cd {folder} && sed -i 's/^name: .*/name: {name}/' Chart.yaml",
                        chart.display()
                    );
                    run(rig, &format!("{copy} && helm package . && helm push --plain-http ./*.tgz oci://{registry}/charts")).await?;
                    values = json!({"volume": false});
                }
                let no_wait = json!({"disableWait": true});
                json!({"spec": {"install": no_wait, "upgrade": no_wait, "chart": {"metadata": labels}, "values": values}})
            }
        };
        objects.push(all([object, patch, json!({"metadata": labels})]));
    }
    Ok(objects)
}

#[test]
#[ignore = "make test-release runs it"]
fn flux_installs_upgrades_and_removes_the_guard() -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        let (platform, apps) = (rig.git().await?, rig.git().await?);
        let mut objects = from_the_registry(rig).await?;
        platform.commit(&objects).await?;
        let manifest = objects.pop().context("no guard")?;
        let with = |guard: &Value| [&objects[..], std::slice::from_ref(guard)].concat();
        let own = installed(rig, &[&manifest]).await?.remove(0);
        let rendered =
            run(rig, "for part in manifest hooks; do helm get $part helmrelease-guard -n flux-system; done")
                .await?;
        let guard =
            Guard::adopt(rig, "helmrelease-guard".to_owned(), rig::api::yaml_documents(&rendered)?).await?;
        let sidecar = guard.sidecar().await?;

        let ([account, binding], db) =
            (account(&rig.namespace, "deployer"), rig.manifest("db", impersonating("deployer")));
        let web = rig.manifest("web", all([stateless(), depending_on(&db)]));
        apps.commit(&[account.clone(), binding, db.clone(), web.clone()]).await?;
        let releases = installed(rig, &[&db, &web]).await?;
        releases[1].suspend_as("ann").await?;
        tokio::try_join!(
            releases[0].marked(HOLDS, true),
            releases[0].marked(NEEDED_BY, true),
            releases[1].fenced()
        )?;
        tokio::try_join!(in_use(rig, &account, true), held(rig, "flux-system", true))?;
        let volume = volume_of(&releases[0]).await?;
        assert_has(
            platform.refused(&[]).await?,
            "flux-system/helmrelease-guard has the deletion policy confirm",
        );

        // The next version of the same chart.
        let (chart, folder) = (tools::chart()?.display().to_string(), scratch("next").display().to_string());
        let next = format!(
            "helm package {chart} --version 99.0.0 -d {folder} && helm push --plain-http {folder}/*.tgz oci://{}/charts",
            registry()?
        );
        run(rig, &next).await?;
        let manifest = merged(manifest, &json!({"spec": {"chart": {"spec": {"version": "99.0.0"}}}}));
        platform.commit(&with(&manifest)).await?;
        own.until("to be upgraded", |it| {
            text(&it["status"]["history"][0]["chartVersion"]).starts_with("99.0.0")
        })
        .await?;
        own.ready().await?;

        // Suspended, so that it is behind its own fence.
        platform.commit(&with(&suspended(&approved(&manifest), true))).await?;
        own.fenced().await?;
        platform.commit(&objects).await?;
        assert_has(crate::chart::play_the_sweep(&guard, &sidecar).await?, "Remaining: 0.");
        own.gone().await?;
        try_join_all(guard.objects.iter().map(|object| disappears(rig, object))).await?;
        let everything =
            run(rig, "kubectl get helmreleases,namespaces,serviceaccounts,rolebindings -A -o json").await?;
        for mark in [FENCE, IN_USE, HELD_LABEL, HOLDS, NEEDED_BY, BLOCKED_BY, BLOCKERS] {
            assert!(!everything.contains(mark), "{mark} is left");
        }
        assert_eq!((guard.records().await?.len(), releases[0].volume().await?), (0, volume));
        Ok(())
    })
}
