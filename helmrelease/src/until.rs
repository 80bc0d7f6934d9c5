use jiff::{Timestamp, civil::Date, tz::Offset};

/// Reads `suspend-until`: an RFC 3339 time, or a date, which lasts to the end of that day in UTC.
pub fn parse_until(text: &str) -> Option<Timestamp> {
    let text = text.trim();
    if text.len() > "2006-01-02".len() {
        return text.parse().ok();
    }
    let date: Date = text.parse().ok()?;
    Offset::UTC.to_timestamp(date.at(23, 59, 59, 0)).ok()
}

#[cfg(test)]
mod tests {
    use super::parse_until;

    #[test]
    fn reads_times_and_dates() {
        for (text, utc) in [
            ("2030-01-02T03:04:05Z", "2030-01-02T03:04:05Z"),
            ("2030-01-02T03:04:05+02:00", "2030-01-02T01:04:05Z"),
            (" 2030-01-02\n", "2030-01-02T23:59:59Z"),
        ] {
            assert_eq!(parse_until(text), utc.parse().ok(), "{text}");
        }
    }

    #[test]
    fn guesses_neither_a_zone_nor_a_field_order() {
        for text in ["", "2h", "01/02/2030", "2030-02-30", "2030-01-02T03:04:05"] {
            assert_eq!(parse_until(text), None, "{text}");
        }
    }
}
