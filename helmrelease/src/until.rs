//! Deadlines. This is on the time crate because jiff's parser would be a third of the policy module.

use time::{OffsetDateTime, format_description::well_known::Rfc3339};

/// Reads `suspend-until` into Unix seconds: an RFC 3339 time, or a date, which lasts to the end of
/// that day in UTC.
pub fn parse_until(text: &str) -> Option<i64> {
    let text = text.trim();
    let time_of_day = if text.len() == "2006-01-02".len() { "T23:59:59Z" } else { "" };
    let time = OffsetDateTime::parse(&[text, time_of_day].concat(), &Rfc3339).ok()?;
    Some(time.unix_timestamp())
}

#[cfg(test)]
mod tests {
    use super::parse_until;

    #[test]
    fn reads_times_and_dates() {
        for (text, seconds) in
            [("1970-01-01T00:01:05Z", 65), ("1970-01-01T02:00:05.5+02:00", 5), (" 1970-01-01\n", 86_399)]
        {
            assert_eq!(parse_until(text), Some(seconds), "{text}");
        }
    }

    #[test]
    fn guesses_neither_a_zone_nor_a_field_order() {
        for text in ["", "2h", "01/02/2030", "2030-02-30", "2030-01-02T03:04:05"] {
            assert_eq!(parse_until(text), None, "{text}");
        }
    }
}
