//! Helm's records, for scenarios that inspect them, break them, or need thousands quickly.

use std::io::Read;

use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD};
use helmrelease::keys;
use serde_json::{Value, json};

use crate::api::{Api, collection, merged, object, text};

const LONG_AGO: &str = "2020-01-01T00:00:00Z";

/// Oldest first.
pub async fn all(api: &Api, namespace: &str, name: &str) -> Result<Vec<Value>> {
    let path = format!("{}?labelSelector=owner%3Dhelm,name%3D{name}", collection("v1", "Secret", namespace));
    let secrets = api.list(&path).await?.into_iter();
    let mut secrets: Vec<Value> =
        secrets.map(|secret| merged(secret, &json!({"apiVersion": "v1", "kind": "Secret"}))).collect();
    secrets.sort_by_key(|secret| text(&secret["metadata"]["labels"]["version"]).parse::<u64>().ok());
    Ok(secrets)
}

pub async fn newest(api: &Api, namespace: &str, name: &str) -> Result<Option<Value>> {
    Ok(all(api, namespace, name).await?.pop())
}

pub fn decode(secret: &Value) -> Result<Value> {
    let compressed = STANDARD.decode(STANDARD.decode(text(&secret["data"]["release"]))?)?;
    let mut json = Vec::new();
    flate2::read::GzDecoder::new(compressed.as_slice()).read_to_end(&mut json)?;
    Ok(serde_json::from_slice(&json)?)
}

/// A Secret's `data`.
pub fn data(json: &[u8]) -> Result<Value> {
    Ok(json!({"release": STANDARD.encode(guard_model::helm::encode(json)?)}))
}

/// `status.history` for one deployed revision.
pub fn history(name: &str, namespace: &str, version: &Value, config_digest: &str) -> Value {
    json!([{
        "name": name, "namespace": namespace, "version": version, "status": "deployed",
        "chartName": "app", "chartVersion": "1.0.0", "digest": config_digest, "configDigest": config_digest,
        "firstDeployed": LONG_AGO, "lastDeployed": LONG_AGO,
    }])
}

/// The record that Flux leaves for a chart of one ConfigMap, which has no namespace of its own.
pub fn seeded(storage: &str, target: &str, name: &str) -> Result<Value> {
    seeded_with(storage, target, name, &[])
}

/// The same, with further objects in its manifest.
pub fn seeded_with(storage: &str, target: &str, name: &str, further: &[Value]) -> Result<Value> {
    let labels = json!({keys::ORIGIN_NAME_LABEL: name, keys::ORIGIN_NAMESPACE_LABEL: storage});
    let mut manifest = String::new();
    for object in [&object("v1", "ConfigMap", "", name)].into_iter().chain(further) {
        let labelled = merged(object.clone(), &json!({"metadata": {"labels": labels}}));
        manifest += &format!("---\n{}", yaml_serde::to_string(&labelled)?);
    }
    let record = json!({
        "name": name, "namespace": target, "version": 1, "manifest": manifest,
        "info": {"status": "deployed", "first_deployed": LONG_AGO, "last_deployed": LONG_AGO},
        "chart": {"metadata": {"apiVersion": "v2", "name": "app", "version": "1.0.0"}},
        "config": {"password": crate::PRIVATE},
    });
    let secret = json!({
        "type": "helm.sh/release.v1",
        "metadata": {"labels": {"owner": "helm", "name": name, "version": "1", "status": "deployed"}},
        "data": data(record.to_string().as_bytes())?,
    });
    Ok(merged(object("v1", "Secret", storage, &format!("sh.helm.release.v1.{name}.v1")), &secret))
}

/// That record's ConfigMap, marked as Helm marks what it owns.
pub fn seeded_object(target: &str, name: &str) -> Value {
    let marks = json!({"metadata": {
        "labels": {"app.kubernetes.io/managed-by": "Helm"},
        "annotations": {"meta.helm.sh/release-name": name, "meta.helm.sh/release-namespace": target},
    }});
    merged(object("v1", "ConfigMap", target, name), &marks)
}
