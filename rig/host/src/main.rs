//! Stands in for Kubewarden's policy-server and `kwctl run`, on the same waPC and Wasm crates.

mod fuel;
mod policy;
mod server;

use std::path::PathBuf;

use clap::Parser;
use serde_json::Value;
use wasmtime_provider::wasmtime::Result;

#[derive(Parser)]
enum Command {
    /// As policy-server
    Serve(server::Options),
    /// As `kwctl run`
    Run(Evaluation),
    /// Prints how many Wasm instructions one evaluation takes, and its reply
    Fuel(Evaluation),
}

#[derive(clap::Args)]
struct Evaluation {
    #[arg(long)]
    request_path: PathBuf,
    #[arg(long, default_value = "{}")]
    settings_json: String,
    module: PathBuf,
}

impl Evaluation {
    fn request_and_settings(&self) -> Result<(Value, Value)> {
        let mut input: Value = serde_json::from_slice(&std::fs::read(&self.request_path)?)?;
        let request = input.get_mut("request").map(Value::take).unwrap_or(input);
        Ok((request, serde_json::from_str(&self.settings_json)?))
    }
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Serve(options) => server::serve(&options),
        Command::Run(evaluation) => {
            let (request, settings) = evaluation.request_and_settings()?;
            println!("{}", policy::Policy::load(&evaluation.module, settings)?.evaluate(request));
            Ok(())
        }
        Command::Fuel(evaluation) => {
            let (request, settings) = evaluation.request_and_settings()?;
            let (instructions, reply) = fuel::count(&evaluation.module, policy::payload(request, &settings))?;
            println!("{}", serde_json::json!({"instructions": instructions, "reply": reply}));
            Ok(())
        }
    }
}
