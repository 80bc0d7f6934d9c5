//! The sidecar's log: one JSON object a line, on standard error.

use std::io::{self, Write};

use helmrelease::text::printable_json;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// JSON lets some characters through that a terminal acts on. The formatter writes each line at once.
struct Escaping;

impl Write for Escaping {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        io::stderr().write_all(printable_json(&String::from_utf8_lossy(line)).as_bytes()).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}

pub fn start(level: tracing::Level) {
    // Only our own lines: kube-rs logs the bodies that it cannot parse, values and all.
    let ours = Targets::new().with_targets(
        [env!("CARGO_CRATE_NAME"), "guard_client", "guard_controller"].map(|name| (name, level)),
    );
    let json = tracing_subscriber::fmt::layer().json().flatten_event(true).with_target(false);
    tracing_subscriber::registry()
        .with(json.with_writer(|| Escaping).log_internal_errors(false))
        .with(ours)
        .init();
}
