//! The chart, rendered by Helm and put to work.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use helmrelease::keys;
use serde_json::{Value, json};

use crate::api::{collection, items, merged, object, path_of, text, yaml_documents};
use crate::policy_server::{ADMISSION, PolicyServer, probe_until};
use crate::process::{Output, command, output, scratch_file, serial};
use crate::release::Release;
use crate::scenario::Rig;
use crate::tools;
use crate::wait::{wait_for, wait_until};

pub struct Guard<'a> {
    pub rig: &'a Rig,
    pub namespace: String,
    pub objects: Vec<Value>,
    server: Option<PolicyServer>,
}

/// The values that every install needs.
pub fn required_values() -> Result<Value> {
    Ok(
        json!({"policy": {"module": format!("file://{}", tools::module()?.display())}, "sidecar": {"image": "unused"}}),
    )
}

pub async fn template(name: &str, values: &Value) -> Result<Output> {
    let values: PathBuf = scratch_file("values.json", values.to_string())?;
    let mut helm = command(tools::installed("cluster", "helm")?);
    output(
        helm.args(["template", name, "--namespace", name]).arg(tools::chart()?).arg("--values").arg(values),
    )
    .await
}

/// A preset's values.
pub fn preset(name: &str) -> Result<Value> {
    Ok(yaml_serde::from_slice(&std::fs::read(tools::chart()?.join(format!("presets/{name}.yaml")))?)?)
}

pub fn of_kind<'a>(objects: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    objects.iter().filter(move |object| object["kind"] == kind)
}

/// The manifest and the hooks of the Helm release that has its namespace's name. Flux would refuse two of one name.
pub async fn installed_objects(rig: &Rig, name: &str) -> Result<Vec<Value>> {
    let printed =
        rig.shell(&format!("helm get manifest {name} -n {name} && helm get hooks {name} -n {name}")).await?;
    let (objects, mut paths) = (yaml_documents(&printed.ok()?)?, HashSet::new());
    match objects.iter().map(path_of).find(|path| !paths.insert(path.clone())) {
        Some(path) => bail!("the chart has {path} twice"),
        None => Ok(objects),
    }
}

impl Rig {
    /// Installs the chart with these values. The sidecar is not started.
    pub async fn guard(&self, values: Value) -> Result<Guard<'_>> {
        Guard::install(self, &values).await
    }
}

impl<'a> Guard<'a> {
    /// These values, confined to the scenario's own namespaces and releases.
    fn confined(rig: &Rig, values: &Value) -> Result<Value> {
        let scope = json!({"matchLabels": rig.labels()});
        let confined = json!({
            "policy": {"namespaceSelector": scope},
            "sidecar": {"selector": rig.selector()},
            "namespaceHold": {"namespaceSelector": scope},
        });
        Ok(merged(merged(required_values()?, &confined), values))
    }

    /// The chart has no value that confines the namespace refusal.
    async fn confine_the_refusal(rig: &Rig, objects: &[Value]) -> Result<()> {
        let scope = json!({"spec": {"matchResources": {"namespaceSelector": {"matchLabels": rig.labels()}}}});
        for binding in of_kind(objects, "ValidatingAdmissionPolicyBinding") {
            if text(&binding["metadata"]["name"]).ends_with("-teardown-first") {
                rig.api.patch(&path_of(binding), scope.clone()).await?.ok()?;
            }
        }
        Ok(())
    }

    /// Installs it with the real Helm, so that it can be upgraded.
    pub async fn by_helm(rig: &'a Rig, values: &Value) -> Result<Self> {
        Self::by_helm_from(rig, &tools::chart()?, values).await
    }

    pub async fn by_helm_from(rig: &'a Rig, chart: &Path, values: &Value) -> Result<Self> {
        let name = format!("{}-guard", rig.namespace);
        let values = scratch_file("values.json", Self::confined(rig, values)?.to_string())?;
        let install = format!(
            "helm install {name} '{}' -n {name} --create-namespace -f '{}'",
            chart.display(),
            values.display()
        );
        rig.shell(&install).await?.ok()?;
        let objects = installed_objects(rig, &name).await?;
        Self::confine_the_refusal(rig, &objects).await?;
        Self::adopt(rig, name, objects).await
    }

    /// `helm upgrade` to this checkout's chart. It returns when its hooks have run.
    pub async fn upgrade(&self, flags: &str) -> Result<Vec<Value>> {
        let (name, chart) = (&self.namespace, tools::chart()?);
        self.rig
            .shell(&format!("helm upgrade {name} '{}' -n {name} {flags}", chart.display()))
            .await?
            .ok()?;
        installed_objects(self.rig, name).await
    }

    /// Applies all but the hooks.
    async fn install(rig: &'a Rig, values: &Value) -> Result<Self> {
        let (namespace, values) = (format!("{}-g{}", rig.namespace, serial()), Self::confined(rig, values)?);
        let objects = yaml_documents(&template(&namespace, &values).await?.ok()?)?;
        rig.api.apply(&object("v1", "Namespace", "", &namespace)).await?;
        for object in objects.iter().filter(|object| object["kind"] != "Job") {
            rig.apply_until_the_end(object).await?;
        }
        Self::confine_the_refusal(rig, &objects).await?;
        Self::adopt(rig, namespace, objects).await
    }

    /// Puts objects that are already in the cluster to work.
    pub async fn adopt(rig: &'a Rig, namespace: String, objects: Vec<Value>) -> Result<Self> {
        let mut policies: Vec<Value> = of_kind(&objects, "ClusterAdmissionPolicy").cloned().collect();
        policies.sort_by_key(|policy| text(&policy["metadata"]["name"]).to_owned());
        let mut guard = Self { rig, namespace, objects, server: None };
        let serve =
            async { if policies.is_empty() { Ok(None) } else { rig.serve(policies).await.map(Some) } };
        let load = async {
            match of_kind(&guard.objects, "ValidatingAdmissionPolicy").next() {
                Some(_) => guard.admission_policies_loaded().await,
                None => Ok(()),
            }
        };
        let (server, ()) = tokio::try_join!(serve, load)?;
        guard.server = server;
        Ok(guard)
    }

    /// The API server loads policies late, and finds a parameter's kind up to 30 s later. A sentinel shows when.
    pub async fn admission_policies_loaded(&self) -> Result<()> {
        let name = format!("rig-{}", serial());
        let mut policy = json!({"spec": {
            "matchConstraints": {
                "objectSelector": {"matchLabels": {"rig/probe": name}},
                "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}],
            },
            "validations": [{"expression": "false", "message": "no params found"}],
        }});
        let mut binding = json!({"spec": {"policyName": name, "validationActions": ["Deny"]}});
        let mut kinds =
            of_kind(&self.objects, "ValidatingAdmissionPolicy").map(|it| &it["spec"]["paramKind"]);
        if let Some(kind) = kinds.find(|kind| kind.is_object()) {
            policy["spec"]["paramKind"] = kind.clone();
            binding["spec"]["paramRef"] = json!({"name": "none", "parameterNotFoundAction": "Deny"});
        }
        for (kind, spec) in
            [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)]
        {
            self.rig.apply_until_the_end(&merged(object(ADMISSION, kind, "", &name), &spec)).await?;
        }
        probe_until(&self.rig.api, &name, "no params found").await
    }

    pub fn policy_server(&self) -> Result<&PolicyServer> {
        self.server.as_ref().context("the policy is not installed")
    }

    pub fn object(&self, kind: &'a str) -> Result<&Value> {
        of_kind(&self.objects, kind).next().with_context(|| format!("the chart has no {kind}"))
    }

    pub async fn records(&self) -> Result<Vec<Value>> {
        let path = format!(
            "{}?labelSelector={}",
            collection("v1", "ConfigMap", &self.namespace),
            keys::OUTCOME_LABEL
        );
        let config_maps = self.rig.api.list(&path).await?;
        config_maps.iter().map(|map| Ok(serde_json::from_str(text(&map["data"]["record.json"]))?)).collect()
    }

    pub async fn record(&self, release: &Release) -> Result<Value> {
        let find = async || Ok(self.records().await?.into_iter().find(|record| record["uid"] == release.uid));
        wait_for(&format!("a record of {}", release.name), find).await
    }

    /// Events with this reason, in the scenario's namespace and the sidecar's.
    pub async fn events(&self, reason: &str) -> Result<Vec<Value>> {
        let mut events = Vec::new();
        for namespace in [&self.rig.namespace, &self.namespace] {
            let path = format!(
                "{}?fieldSelector=reason%3D{reason}",
                collection("events.k8s.io/v1", "Event", namespace)
            );
            events.extend(self.rig.api.list(&path).await?);
        }
        Ok(events)
    }

    pub async fn event(&self, reason: &str) -> Result<Value> {
        wait_for(&format!("an Event {reason}"), async || Ok(self.events(reason).await?.pop())).await
    }

    pub async fn lease(&self) -> Result<Value> {
        let leases =
            self.rig.api.list(&collection("coordination.k8s.io/v1", "Lease", &self.namespace)).await?;
        let lease = leases.into_iter().next().context("no Lease")?;
        Ok(merged(lease, &json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"})))
    }

    /// A workload's own arguments, with each of `overrides` in place of its namesake, and its own kubeconfig.
    pub async fn workload(&self, kind: &'a str, overrides: &[&str]) -> Result<(Vec<String>, Value)> {
        let pod = &self.object(kind)?["spec"]["template"]["spec"];
        let flag = |argument: &str| argument.split('=').next().map(String::from);
        let own = items(&pod["containers"][0]["args"]).iter().map(text);
        let own = own.filter(|argument| overrides.iter().all(|other| flag(other) != flag(argument)));
        let arguments = own.chain(overrides.iter().copied()).map(String::from).collect();
        let kubeconfig =
            self.rig.cluster.plane.kubeconfig_of(&self.namespace, text(&pod["serviceAccountName"])).await?;
        let own_rights = crate::api::Api::connect(&kubeconfig).await?;
        let paths = [
            path_of(&object("v1", "ConfigMap", &self.namespace, "none")),
            path_of(&object("v1", "Secret", "default", "none")),
        ];
        for path in paths {
            wait_until("RBAC to take effect", async || Ok(own_rights.get(&path).await?.is_none())).await?;
        }
        Ok((arguments, kubeconfig))
    }
}
