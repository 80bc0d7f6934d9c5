//! One evaluation as Kubewarden does it: a new instance, a deadline, and a diff of the result.

use std::path::Path;
use std::time::Duration;

use base64::{Engine as _, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use wapc::WapcHost;
use wasmtime_provider::wasmtime::{Config, Engine, Module};
use wasmtime_provider::wasmtime::{Result, ensure, error::Context};
use wasmtime_provider::{EpochDeadlines, WasmtimeEngineProviderBuilder, WasmtimeEngineProviderPre};

const TIMEOUT_SECONDS: u64 = 2;

pub struct Policy {
    provider: WasmtimeEngineProviderPre,
    settings: Value,
}

impl Policy {
    pub fn load(path: &Path, settings: Value) -> Result<Self> {
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let section = b"io.kubewarden.metadata";
        ensure!(bytes.windows(section.len()).any(|window| window == section), "the module is not annotated");
        let engine = Engine::new(Config::new().epoch_interruption(true))?;
        let module = compile(&engine, &bytes)?;
        let clock = engine.clone();
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(Duration::from_secs(1));
                clock.increment_epoch();
            }
        });
        let provider = WasmtimeEngineProviderBuilder::new().engine(engine).module(module).build_pre()?;
        let policy = Self { provider, settings };
        let verdict = policy.call("validate_settings", policy.settings.to_string().as_bytes())?;
        ensure!(verdict["valid"] == true, "Provided settings are not valid: {}", verdict["message"]);
        Ok(policy)
    }

    /// An AdmissionResponse. A guest that fails is a denial with code 500.
    pub fn evaluate(&self, request: Value) -> Value {
        let (uid, object) = (request["uid"].clone(), request["object"].clone());
        let deny = |message: Value, code: Value| json!({"uid": uid, "allowed": false, "status": {"message": message, "code": code}});
        let reply = match self.call("validate", &payload(request, &self.settings)) {
            Ok(reply) => reply,
            Err(error) => return deny(json!(format!("internal server error: {error}")), json!(500)),
        };
        let mut response = match reply["accepted"] == true {
            true => json!({"uid": uid, "allowed": true}),
            false => deny(reply["message"].clone(), reply["code"].clone()),
        };
        response["warnings"] = reply["warnings"].clone();
        if !reply["mutated_object"].is_null() {
            if object.is_null() {
                return deny(json!("the policy mutated a DELETE"), Value::Null);
            }
            let patch = json_patch::diff(&object, &reply["mutated_object"]);
            if !patch.is_empty() {
                response["patchType"] = json!("JSONPatch");
                response["patch"] = json!(STANDARD.encode(json!(patch).to_string()));
            }
        }
        response
    }

    fn call(&self, function: &str, payload: &[u8]) -> Result<Value> {
        let deadlines = EpochDeadlines { wapc_init: TIMEOUT_SECONDS, wapc_func: TIMEOUT_SECONDS };
        let instance = WapcHost::new(Box::new(self.provider.rehydrate(Some(deadlines))?), None)?;
        Ok(serde_json::from_slice(&instance.call(function, payload)?)?)
    }
}

/// Kubewarden leaves out the request's null fields.
pub fn payload(mut request: Value, settings: &Value) -> Vec<u8> {
    if let Some(fields) = request.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    json!({"request": request, "settings": settings}).to_string().into_bytes()
}

/// Every scenario starts a host, and an unoptimised compiler is slow, so the result is kept beside it.
#[allow(unsafe_code)]
fn compile(engine: &Engine, bytes: &[u8]) -> Result<Module> {
    let kept = std::env::current_exe()?.with_file_name(format!("{:x}.cwasm", Sha256::digest(bytes)));
    let lock = std::fs::File::create(kept.with_extension("lock"))?;
    lock.lock()?;
    // SAFETY: only this function writes the file, whole, from `Module::serialize`.
    if let Ok(module) = unsafe { Module::deserialize_file(engine, &kept) } {
        return Ok(module);
    }
    let module = Module::new(engine, bytes)?;
    let partial = kept.with_extension("partial");
    std::fs::write(&partial, module.serialize()?)?;
    std::fs::rename(partial, kept)?;
    Ok(module)
}
