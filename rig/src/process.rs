//! Child processes, scratch files and ports. Nothing outlives this process, however it ends.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::process::Command;

use crate::tools;
use crate::wait::{PATIENCE, wait_for};

/// A shell that leads every child's process group. Its input closes when this process ends, even
/// by SIGKILL, and it then ends the group and removes the scratch folder and the volumes.
struct Reaper {
    shell: Child,
    scratch: PathBuf,
}

static REAPER: LazyLock<Reaper> = LazyLock::new(|| {
    let scratch = std::env::temp_dir().join(format!(
        "helmrelease-guard-rig-{}-{}",
        std::process::id(),
        fastrand::u32(..)
    ));
    std::os::unix::fs::DirBuilderExt::mode(&mut std::fs::DirBuilder::new(), 0o700)
        .create(&scratch)
        .expect("a scratch folder");
    let script = r#"trap '' HUP; read -r _; kill -s HUP 0; xargs -0 rm -rf < "$0/elsewhere"
        [ -n "$RIG_KEEP" ] || rm -rf "$0"; kill -s KILL 0"#;
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", script]).arg(&scratch).process_group(0);
    let shell = shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("sh");
    Reaper { shell, scratch }
});

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn serial() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// A new path in the scratch folder.
pub fn scratch(name: &str) -> PathBuf {
    REAPER.scratch.join(format!("{}-{name}", serial()))
}

pub fn scratch_file(name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
    let path = scratch(name);
    std::fs::write(&path, contents)?;
    Ok(path)
}

/// For a folder that cannot be in the scratch folder.
pub(crate) fn remove_at_the_end(folder: &Path) -> Result<()> {
    let mut list = File::options().create(true).append(true).open(REAPER.scratch.join("elsewhere"))?;
    Ok(list.write_all(format!("{}\0", folder.display()).as_bytes())?)
}

/// Below the ephemeral range, so that no client takes it while a server restarts.
pub fn free_port() -> Result<u16> {
    let mut candidates =
        (0..1000).map(|_| 20_000 + ((std::process::id() % 120 * 100 + serial()) % 12_000) as u16);
    candidates.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).context("no free port")
}

/// It sees the rig's tools, and nothing of the user's clusters or settings.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let binary = tools::guard_binary().unwrap_or_default();
    let (built, root) = (binary.parent().unwrap_or(Path::new("/bin")).display(), tools::root().display());
    let path = format!("{built}:{root}/.tools/cluster/bin:{root}/.tools/checks/bin:/usr/bin:/bin");
    let mut command = Command::new(program);
    command.env_clear().env("PATH", path).env("HOME", &REAPER.scratch).current_dir(&REAPER.scratch);
    command.envs(std::env::var_os("GOGC").map(|percent| ("GOGC", percent)));
    command.process_group(REAPER.shell.id().cast_signed()).stdin(Stdio::null()).kill_on_drop(true);
    command
}

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn ok(self) -> Result<String> {
        ensure!(self.code == 0, "exit {}: {}{}", self.code, self.stdout, self.stderr);
        Ok(self.stdout)
    }

    pub fn json(&self) -> Result<serde_json::Value> {
        serde_json::from_str(&self.stdout).with_context(|| format!("no JSON in {self:?}"))
    }
}

pub async fn output(command: &mut Command) -> Result<Output> {
    let program = command.as_std().get_program().to_owned();
    let output = tokio::time::timeout(2 * PATIENCE, command.output())
        .await
        .with_context(|| format!("{program:?} hangs"))?;
    let output = output.with_context(|| format!("cannot run {program:?}"))?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ok(Output {
        code: output.status.code().unwrap_or(-1),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    })
}

/// A program that runs until it is stopped or dropped, and can be started again.
pub struct Daemon {
    command: Mutex<Command>,
    child: Mutex<Option<tokio::process::Child>>,
    pub log: PathBuf,
}

impl Daemon {
    pub fn spawn(name: &str, mut command: Command) -> Result<Self> {
        let log = scratch(&format!("{name}.log"));
        let file = File::create(&log)?;
        command.stdout(file.try_clone()?).stderr(file);
        let daemon = Self { command: Mutex::new(command), child: Mutex::new(None), log };
        daemon.start().with_context(|| format!("cannot start {name}"))?;
        Ok(daemon)
    }

    pub fn start(&self) -> Result<()> {
        *lock(&self.child) = Some(lock(&self.command).spawn()?);
        Ok(())
    }

    pub async fn kill(&self) -> Result<()> {
        let child = lock(&self.child).take();
        if let Some(mut child) = child {
            child.kill().await?;
        }
        Ok(())
    }

    pub fn pid(&self) -> Result<u32> {
        lock(&self.child).as_ref().and_then(tokio::process::Child::id).context("it is not running")
    }

    pub async fn signal(&self, name: &str) -> Result<()> {
        output(command("sh").arg("-c").arg(format!("kill -s {name} {}", self.pid()?))).await?.ok().map(drop)
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        lock(&self.child).as_mut()?.try_wait().ok()?
    }

    pub async fn exited(&self) -> Result<ExitStatus> {
        wait_for("the process to exit", async || Ok(self.exit_status())).await
    }

    /// Waits for `is_up`, and fails at once, with the log, if the program ends.
    pub async fn serving(&self, mut is_up: impl AsyncFnMut() -> bool) -> Result<()> {
        let what = format!("the program behind {} to serve", self.log.display());
        let ended = wait_for(&what, async || {
            Ok(if is_up().await { Some(None) } else { self.exit_status().map(Some) })
        });
        match ended.await {
            Ok(None) => Ok(()),
            other => bail!("{other:?}:\n{}", tail(&self.log)),
        }
    }

    pub async fn listening(&self, port: u16) -> Result<()> {
        self.serving(async || tokio::net::TcpStream::connect(("127.0.0.1", port)).await.is_ok()).await
    }

    /// What all its threads have used so far.
    pub fn cpu_time(&self) -> Result<Duration> {
        let mut nanoseconds = 0;
        for thread in std::fs::read_dir(format!("/proc/{}/task", self.pid()?))? {
            let counts = std::fs::read_to_string(thread?.path().join("schedstat"))?;
            nanoseconds += counts.split(' ').next().unwrap_or_default().parse::<u64>()?;
        }
        Ok(Duration::from_nanos(nanoseconds))
    }

    pub fn logged(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// A line of /proc/PID/status in MiB: VmHWM for the peak, VmRSS for now.
    pub fn memory(&self, field: &str) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid()?))?;
        let line = status.lines().find(|line| line.starts_with(field)).context("no such field")?;
        Ok(line.split_whitespace().nth(1).context("no figure")?.parse::<f64>()? / 1024.0)
    }
}

pub fn tail(log: &Path) -> String {
    let text = std::fs::read_to_string(log).unwrap_or_default();
    let lines: Vec<&str> = text.lines().collect();
    lines[lines.len().saturating_sub(25)..].join("\n")
}
