use std::io;
use std::process::ExitCode;

/// As much as a main thread has. Manifests are parsed on other threads, to a depth of a hundred.
const STACK: usize = 8 << 20;

fn main() -> io::Result<ExitCode> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().thread_stack_size(STACK).build()?;
    let code = runtime.block_on(helmrelease_guard::cli::main());
    runtime.shutdown_background();
    Ok(code)
}
