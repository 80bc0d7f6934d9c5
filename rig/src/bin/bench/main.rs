//! `make bench`: each figure beside what it is compared with, in one run.
//! usage: bench [policy] [writes] [deletion] [reports] [scale]

mod admission;
mod policy;
mod reports;
mod scale;

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};

type Section = fn() -> Result<()>;

fn main() -> Result<()> {
    let chosen: Vec<String> = std::env::args().skip(1).collect();
    let sections: [(&str, Section); 5] = [
        ("policy", policy::run),
        ("writes", admission::writes),
        ("deletion", admission::deletion),
        ("reports", reports::run),
        ("scale", scale::run),
    ];
    anyhow::ensure!(
        chosen.iter().all(|name| sections.iter().any(|(known, _)| name == known)),
        "the sections are policy, writes, deletion, reports and scale"
    );
    println!("{}", rig::tools::cast()?);
    for (name, run) in sections {
        if chosen.is_empty() || chosen.iter().any(|wanted| wanted == name) {
            println!("\n## {name}");
            run()?;
        }
    }
    Ok(())
}

/// About this many bytes of JSON, shaped like a chart's values: many short keys, three levels deep.
fn values(bytes: usize) -> Value {
    let component = |index: usize| {
        json!({
            "enabled": true, "replicas": index,
            "image": {"repository": format!("example/component-{index}"), "tag": "v1.2.3"},
            "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
            "args": ["--log-level=info", "--listen=:8080"],
        })
    };
    let count = bytes / json!({"component10": component(10)}).to_string().len();
    (0..count).map(|index| (format!("component{index}"), component(index))).collect()
}

async fn timed<T>(work: impl Future<Output = Result<T>>) -> Result<Duration> {
    let started = Instant::now();
    work.await?;
    Ok(started.elapsed())
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

/// Takes turns, so that drift hits both sides alike, and prints the medians and their ratio.
async fn compare(
    label: &str,
    rounds: usize,
    mut measure: impl AsyncFnMut(bool, usize) -> Result<Duration>,
) -> Result<()> {
    let (mut guarded, mut plain) = (Vec::new(), Vec::new());
    for round in 0..rounds {
        for with_guard in [round % 2 == 0, round % 2 == 1] {
            let time = measure(with_guard, round).await?;
            if with_guard { guarded.push(time) } else { plain.push(time) }
        }
    }
    let (guarded, plain) = (median(guarded), median(plain));
    println!(
        "{label}: {guarded:.2?} against {plain:.2?}, {:.2}x (median of {rounds})",
        guarded.div_duration_f64(plain)
    );
    Ok(())
}
