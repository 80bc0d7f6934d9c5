//! The module alone: its size, its instructions, and its latency in policy-server.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use helmrelease::keys;
use rig::api::{Api, JSON, merged};
use rig::control_plane::kubeconfig;
use rig::policy_server::PolicyServer;
use rig::process::{command, output, scratch_file};
use rig::{block_on, tools};
use serde_json::{Value, json};

use crate::{compare, timed, values};

pub fn run() -> Result<()> {
    let (module, baseline) =
        (tools::module()?, |name: &str| tools::root().join(format!("target/baseline-{name}.wasm")));
    println!("annotated module: {} bytes", std::fs::metadata(&module)?.len());
    block_on(async {
        for (name, request) in [("denial", denial(20_000)?), ("lift", lift(20_000)?)] {
            let (ours, sdk) =
                (instructions(&module, &request).await?, instructions(&baseline("sdk"), &request).await?);
            println!(
                "instructions for a {name} at 20 kB: {ours} against {sdk} on the SDK's type, {:.2}x fewer",
                sdk / ours
            );
        }
        latency(&module, &baseline("nothing")).await
    })
}

fn denial(bytes: usize) -> Result<Value> {
    let request: Value =
        serde_json::from_slice(&std::fs::read(tools::root().join("test_data/suspend.json"))?)?;
    let spec = json!({"spec": {"values": values(bytes)}});
    Ok(merged(request, &json!({"object": spec, "oldObject": spec})))
}

fn lift(bytes: usize) -> Result<Value> {
    let metadata =
        json!({"deletionTimestamp": "2030-01-01T00:00:00Z", "annotations": {keys::SUSPENDED_BY: "ann"}});
    let deleting = json!({"metadata": metadata, "spec": {"suspend": true}});
    let request = merged(denial(bytes)?, &json!({"object": deleting, "oldObject": deleting}));
    Ok(merged(request, &json!({"object": {"metadata": {"finalizers": null}}})))
}

async fn instructions(module: &Path, request: &Value) -> Result<f64> {
    let mut host = command(tools::built("rig-host")?);
    host.args(["fuel", "--request-path"]).arg(scratch_file("request.json", request.to_string())?).arg(module);
    let counted = output(&mut host).await?.json()?;
    let reply = &counted["reply"];
    ensure!(
        reply["code"] == 403 || reply["mutated_object"]["spec"]["suspend"] == false,
        "neither a denial nor a lift"
    );
    counted["instructions"].as_f64().context("no count")
}

async fn latency(module: &Path, nothing: &Path) -> Result<()> {
    let policy = |name: &str, module: &Path| {
        let spec = json!({"module": format!("file://{}", module.display()), "mode": "protect", "mutating": true, "settings": {}});
        json!({"metadata": {"name": name}, "spec": spec})
    };
    let server = PolicyServer::start(vec![policy("guard", module), policy("nothing", nothing)]).await?;
    let address = json!({"server": format!("https://127.0.0.1:{}", server.port), "certificate-authority-data": server.certificate.base64});
    let client = Api::connect(&kubeconfig(&address, "unused")).await?.client;
    for kilobytes in [1, 20, 200] {
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": denial(kilobytes * 1000)?});
        let review = review.to_string().into_bytes();
        compare(
            &format!("a denial at {kilobytes} kB, against a policy that does nothing"),
            500,
            async |with_guard, _| {
                let path = if with_guard { "/validate/guard" } else { "/validate/nothing" };
                let request = http::Request::post(path).header("content-type", JSON).body(review.clone())?;
                timed(async {
                    let reply = client.request_text(request).await?;
                    ensure!(reply.contains("without an owner") == with_guard, "{reply}");
                    Ok(())
                })
                .await
            },
        )
        .await?;
    }
    Ok(())
}
