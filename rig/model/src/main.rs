//! `make model`: usage: rig-model DISTURBANCES

use std::process::ExitCode;
use std::time::Instant;

use rig_model::{Protocol, Setup};

fn main() -> ExitCode {
    let Some(disturbances) = std::env::args().nth(1).and_then(|count| count.parse().ok()) else {
        eprintln!("usage: rig-model DISTURBANCES");
        return ExitCode::FAILURE;
    };
    let mut code = ExitCode::SUCCESS;
    for setup in Setup::ALL {
        let started = Instant::now();
        let verdict = Protocol { setup, disturbances, removed: None }.check();
        println!("{setup:?}: {} states in {:.0?}", verdict.states, started.elapsed());
        for (property, steps) in verdict.counterexamples {
            println!("  FAILS {property}: {steps:?}");
            code = ExitCode::FAILURE;
        }
    }
    code
}
