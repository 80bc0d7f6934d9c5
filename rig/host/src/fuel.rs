//! Counts Wasm instructions as Wasmtime's fuel. The waPC crate hides its store, so this speaks waPC itself.

use std::path::Path;

use serde_json::Value;
use wasmtime_provider::wasmtime::{self, Caller, Config, Engine, Linker, Memory, Module, Store};
use wasmtime_provider::wasmtime::{Result, error::Context};
use wasmtime_provider::wasmtime_wasi::{WasiCtxBuilder, p1};

const FUNCTION: &[u8] = b"validate";

struct Call {
    wasi: p1::WasiP1Ctx,
    reply: Vec<u8>,
}

fn memory(caller: &mut Caller<'_, Call>) -> Result<Memory> {
    caller
        .get_export("memory")
        .and_then(|export| export.into_memory())
        .ok_or_else(|| wasmtime::Error::msg("no memory"))
}

/// From instantiation to the reply, as every request pays for both.
pub fn count(module: &Path, payload: Vec<u8>) -> Result<(u64, Value)> {
    let engine = Engine::new(Config::new().consume_fuel(true))?;
    let module = Module::from_file(&engine, module)?;
    let lengths = (u32::try_from(FUNCTION.len())?, u32::try_from(payload.len())?);
    let mut linker: Linker<Call> = Linker::new(&engine);
    p1::add_to_linker_sync(&mut linker, |call| &mut call.wasi)?;
    linker.func_wrap(
        "wapc",
        "__guest_request",
        move |mut caller: Caller<'_, Call>, function: u32, body: u32| {
            let memory = memory(&mut caller)?;
            memory.write(&mut caller, function as usize, FUNCTION)?;
            Ok(memory.write(&mut caller, body as usize, &payload)?)
        },
    )?;
    linker.func_wrap("wapc", "__guest_response", |mut caller: Caller<'_, Call>, at: u32, length: u32| {
        let mut reply = vec![0; length as usize];
        memory(&mut caller)?.read(&caller, at as usize, &mut reply)?;
        caller.data_mut().reply = reply;
        Ok(())
    })?;
    linker.define_unknown_imports_as_traps(&module)?;

    let mut store = Store::new(&engine, Call { wasi: WasiCtxBuilder::new().build_p1(), reply: Vec::new() });
    store.set_fuel(u64::MAX)?;
    let instance = linker.instantiate(&mut store, &module)?;
    instance.get_typed_func::<(), ()>(&mut store, "wapc_init")?.call(&mut store, ())?;
    instance.get_typed_func::<(u32, u32), u32>(&mut store, "__guest_call")?.call(&mut store, lengths)?;
    let reply = serde_json::from_slice(&store.data().reply).context("the guest gave no reply")?;
    Ok((u64::MAX - store.get_fuel()?, reply))
}
