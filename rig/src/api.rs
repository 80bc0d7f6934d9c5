//! The API server as plain JSON, so that a test shows the exact verb and body of each write.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
pub const JSON: &str = "application/json";
pub const MERGE: &str = "application/merge-patch+json";
pub const JSON_PATCH: &str = "application/json-patch+json";
pub const APPLY: &str = "application/apply-patch+yaml";

#[derive(Clone)]
pub struct Api {
    pub client: kube::Client,
    user: Option<String>,
}

#[derive(Debug)]
pub struct Reply {
    pub code: u16,
    pub body: Value,
    pub warnings: Vec<String>,
}

impl Reply {
    pub fn ok(self) -> Result<Value> {
        if self.code >= 300 {
            bail!("{}: {}", self.code, self.message());
        }
        Ok(self.body)
    }

    pub fn message(&self) -> &str {
        self.body["message"].as_str().or(self.body.as_str()).unwrap_or_default()
    }

    /// The message of a refusal.
    pub fn refused(self) -> Result<String> {
        anyhow::ensure!(
            self.code >= 400 && self.code != 404,
            "expected a refusal, got {}: {}",
            self.code,
            self.body
        );
        Ok(self.message().to_owned())
    }
}

/// The items of a JSON list, or none.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

/// A JSON string, or "".
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A status condition, or null.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"])
        .iter()
        .find(|condition| condition["type"] == kind)
        .unwrap_or(&Value::Null)
}

/// Applies a merge patch.
pub fn merged(mut base: Value, patch: &Value) -> Value {
    json_patch::merge(&mut base, patch);
    base
}

/// The collection's path. An empty namespace means none, or all.
pub fn collection(api_version: &str, kind: &str, namespace: &str) -> String {
    let root = if api_version == "v1" { "api" } else { "apis" };
    let plural = match kind.to_lowercase() {
        kind if kind.ends_with('y') => format!("{}ies", &kind[..kind.len() - 1]),
        kind if kind.ends_with("ss") => format!("{kind}es"),
        kind => format!("{kind}s"),
    };
    match namespace {
        "" => format!("/{root}/{api_version}/{plural}"),
        _ => format!("/{root}/{api_version}/namespaces/{namespace}/{plural}"),
    }
}

pub fn path_of(object: &Value) -> String {
    let collection = collection(
        text(&object["apiVersion"]),
        text(&object["kind"]),
        text(&object["metadata"]["namespace"]),
    );
    format!("{collection}/{}", text(&object["metadata"]["name"]))
}

/// An object with nothing but its identity.
pub fn object(api_version: &str, kind: &str, namespace: &str, name: &str) -> Value {
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}});
    if !namespace.is_empty() {
        object["metadata"]["namespace"] = json!(namespace);
    }
    object
}

pub fn yaml_documents(yaml: &str) -> Result<Vec<Value>> {
    let documents = yaml_serde::Deserializer::from_str(yaml).map(serde::Deserialize::deserialize);
    let documents: Vec<Value> = documents.collect::<Result<_, _>>()?;
    Ok(documents.into_iter().filter(Value::is_object).collect())
}

pub fn kubeconfig(cluster: &Value, token: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "rig",
        "clusters": [{"name": "rig", "cluster": cluster}],
        "users": [{"name": "rig", "user": {"token": token}}],
        "contexts": [{"name": "rig", "context": {"cluster": "rig", "user": "rig"}}],
    })
}

impl Api {
    pub async fn connect(kubeconfig: &Value) -> Result<Self> {
        let kubeconfig = serde_json::from_value(kubeconfig.clone())?;
        let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?;
        (config.default_retry, config.proxy_url) = (false, None);
        Ok(Self { client: config.try_into()?, user: None })
    }

    /// Any plain HTTP server.
    pub async fn on_loopback(port: u16) -> Result<Self> {
        let server = json!({"server": format!("http://127.0.0.1:{port}")});
        Self::connect(&kubeconfig(&server, "unused")).await
    }

    /// Another name, with every right.
    pub fn as_user(&self, user: &str) -> Self {
        Self { client: self.client.clone(), user: Some(user.to_owned()) }
    }

    pub async fn send(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Result<Reply> {
        let mut request =
            http::Request::builder().method(method).uri(path).header("content-type", content_type);
        if content_type == METADATA_LIST {
            request = request.header("accept", METADATA_LIST);
        }
        if let Some(user) = &self.user {
            request = request.header("impersonate-user", user).header("impersonate-group", "system:masters");
        }
        let body = if body.is_null() { Vec::new() } else { serde_json::to_vec(body)? };
        let exchange = async {
            let (head, body) = self.client.send(request.body(body.into())?).await?.into_parts();
            Ok::<_, anyhow::Error>((head, body.collect_bytes().await?))
        };
        let (head, bytes) =
            tokio::time::timeout(crate::wait::PATIENCE, exchange).await.context("no answer")??;
        let warnings = head
            .headers
            .get_all("warning")
            .iter()
            .map(|value| String::from_utf8_lossy(value.as_bytes()).into());
        Ok(Reply {
            code: head.status.as_u16(),
            body: serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into()),
            warnings: warnings.collect(),
        })
    }

    pub async fn get(&self, path: &str) -> Result<Option<Value>> {
        let reply = self.send("GET", path, JSON, &Value::Null).await?;
        if reply.code == 404 { Ok(None) } else { reply.ok().map(Some) }
    }

    pub async fn read(&self, path: &str) -> Result<Value> {
        self.get(path).await?.with_context(|| format!("{path} is not there"))
    }

    /// `None` when it is gone or going.
    pub async fn uid_of(&self, object: &Value) -> Result<Option<String>> {
        let staying =
            self.get(&path_of(object)).await?.filter(|it| it["metadata"]["deletionTimestamp"].is_null());
        Ok(staying.map(|it| text(&it["metadata"]["uid"]).to_owned()))
    }

    pub async fn list(&self, path: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.read(path).await?["items"].take())?)
    }

    /// Empty for a kind that has gone.
    pub async fn list_metadata(&self, path: &str) -> Result<Vec<Value>> {
        Ok(items(&self.send("GET", path, METADATA_LIST, &Value::Null).await?.body["items"]).to_vec())
    }

    pub async fn create(&self, object: &Value) -> Result<Reply> {
        let path = path_of(object);
        self.send("POST", path.rsplit_once('/').map_or("", |(collection, _)| collection), JSON, object).await
    }

    /// Creates or updates, and refuses fields that the schema does not know.
    pub async fn apply(&self, object: &Value) -> Result<Value> {
        let path = format!("{}?fieldManager=rig&force=true&fieldValidation=Strict", path_of(object));
        self.send("PATCH", &path, APPLY, object).await?.ok().with_context(|| path)
    }

    pub async fn patch(&self, path: &str, patch: Value) -> Result<Reply> {
        self.send("PATCH", path, MERGE, &patch).await
    }

    pub async fn delete(&self, path: &str) -> Result<Reply> {
        self.send("DELETE", path, JSON, &Value::Null).await
    }
}
