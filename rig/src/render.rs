//! A stand-in for a renderer of whole repositories. It labels as Flux does, and the real Helm renders the charts.

use anyhow::Result;
use helmrelease::keys;
use serde_json::{Value, json};

use crate::api::{items, merged, text, yaml_documents};
use crate::process::{command, output, scratch_file};
use crate::tools;

/// What a Kustomization applies, and what each chart among that installs.
pub async fn render(kustomization: &Value, objects: &[Value]) -> Result<Vec<Value>> {
    let [namespace, name] = ["namespace", "name"].map(|field| &kustomization["metadata"][field]);
    let labels =
        json!({"kustomize.toolkit.fluxcd.io/namespace": namespace, "kustomize.toolkit.fluxcd.io/name": name});
    let mut all: Vec<Value> =
        objects.iter().map(|it| merged(it.clone(), &json!({"metadata": {"labels": labels}}))).collect();
    let mut next = 0;
    while let Some(object) = all.get(next).cloned() {
        if object["kind"] == keys::KIND && object["spec"]["suspend"] != true {
            all.extend(chart_of(&object, objects).await?);
        }
        next += 1;
    }
    Ok(all)
}

pub fn yaml(objects: &[Value]) -> Result<String> {
    objects.iter().map(|object| Ok(format!("---\n{}", yaml_serde::to_string(object)?))).collect()
}

async fn chart_of(release: &Value, beside: &[Value]) -> Result<Vec<Value>> {
    let (metadata, spec) = (&release["metadata"], &release["spec"]);
    let find = |reference: &Value| {
        beside
            .iter()
            .find(|it| it["kind"] == reference["kind"] && it["metadata"]["name"] == reference["name"])
    };
    let origin = json!({keys::ORIGIN_NAMESPACE_LABEL: metadata["namespace"], keys::ORIGIN_NAME_LABEL: metadata["name"]});
    let mut values = json!({"originLabels": origin});
    for config_map in items(&spec["valuesFrom"]).iter().filter_map(find) {
        values = merged(values, &serde_json::from_str(text(&config_map["data"]["values.yaml"]))?);
    }
    let values = scratch_file("values.json", merged(values, &spec["values"]).to_string())?;
    let folder =
        find(&spec["chartRef"]).unwrap_or(&spec["chart"])["spec"]["chart"].as_str().unwrap_or("chart");
    let name = spec["releaseName"].as_str().unwrap_or(text(&metadata["name"]));
    let namespace = spec["targetNamespace"].as_str().unwrap_or(text(&metadata["namespace"]));
    let mut helm = command(tools::installed("cluster", "helm")?);
    helm.args(["template", name, "-n", namespace, "-f"]).arg(values).arg(tools::fixtures().join(folder));
    yaml_documents(&output(&mut helm).await?.ok()?)
}
