//! How durations are written. jiff reads the units, and only the sum is ours: jiff alone refuses `1.5d` and
//! `30m1h`, and humantime refuses `2H` and takes `1M` for a month.

use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo};

const LONGEST: SignedDuration = SignedDuration::from_hours(24 * 3650);

/// Reads a positive duration such as `90s`, `1h30m` or `1.5d`. The chart's `guard.duration` is its twin.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = sum_of_terms(text).or_else(|| as_span(text));
    let duration = duration.ok_or("write a number and a unit, such as 90s, 1h30m or 2d")?;
    if !duration.is_positive() || duration > LONGEST {
        return Err("it must be more than zero, and at most ten years".to_owned());
    }
    Ok(duration.unsigned_abs())
}

fn as_span(text: &str) -> Option<SignedDuration> {
    text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours())).ok()
}

/// As Go reads them: in any order, and each with a fraction. jiff knows the units.
fn sum_of_terms(text: &str) -> Option<SignedDuration> {
    let (mut rest, mut sum) = (text.trim(), SignedDuration::ZERO);
    loop {
        let (number, after) = rest.split_at(rest.find(|it: char| !it.is_ascii_digit() && it != '.')?);
        let after = after.trim_start();
        let (unit, after) = after.split_at(after.find(|it: char| !it.is_alphabetic()).unwrap_or(after.len()));
        // That may be meant as months.
        let unit = as_span(&format!("1{}", Some(unit).filter(|unit| *unit != "M")?.to_lowercase()))?;
        let term =
            SignedDuration::try_from_secs_f64(number.parse::<f64>().ok()? * unit.as_secs_f64()).ok()?;
        sum = sum.checked_add(term)?;
        if after.is_empty() {
            return Some(sum);
        }
        rest = after.strip_prefix(',').unwrap_or(after).trim_start();
    }
}

/// An age in one unit, as kubectl shows it.
pub fn age(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_go_durations_and_days() {
        for (text, seconds) in [
            ("90s", 90),
            ("5m0s", 300),
            ("1h30m", 5400),
            ("1.5h", 5400),
            ("2d", 172_800),
            ("1.5d", 129_600),
            ("2H", 7200),
            ("30m1h", 5400),
            ("1w", 604_800),
            ("PT1H", 3600),
            ("1 hour, 1 min", 3660),
        ] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
    }

    #[test]
    fn refuses_the_rest() {
        for text in ["", "5", "0s", "-5s", "soon", "1mo", "1M", "1h,", "1..5h", "99999d"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
