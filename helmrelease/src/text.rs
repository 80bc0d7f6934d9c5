//! Keeps users' text from acting as anything but text.

/// Escapes whatever a terminal or a log reader would act on.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if acts_on_a_terminal(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Escapes, inside serialised JSON, the control characters that JSON lets through.
pub fn printable_json(json: &str) -> String {
    let mut shown = String::with_capacity(json.len());
    for character in json.chars() {
        if character != '\n' && acts_on_a_terminal(character) {
            shown.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            shown.push(character);
        }
    }
    shown
}

fn acts_on_a_terminal(character: char) -> bool {
    // Line separators and the marks that reorder text.
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A JSON string. Going through `Value` would link float formatting into the policy module.
pub fn json_string(text: &str) -> String {
    serde_json::to_string(text).unwrap_or_default()
}

/// One word of a POSIX shell command.
pub fn shell_word(text: &str) -> String {
    // shlex refuses only a NUL, which is escaped by then.
    shlex::try_quote(&printable(text)).unwrap_or_default().into_owned()
}

/// At most `limit` bytes of `text`, cut between characters.
pub fn clipped(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let end = text.floor_char_boundary(limit.saturating_sub("...".len()));
    format!("{}...", &text[..end])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_stay_text() {
        assert_eq!(printable("é\n\x1b[2J\u{202e}"), r"é\n\u{1b}[2J\u{202e}");
        assert_eq!(printable_json("\"\u{9b}\"\n"), "\"\\u009b\"\n");
    }

    #[test]
    fn a_shell_reads_a_word_back() {
        for text in ["db", "", "a b", "it's", "$(id) `id` \\ \" ; *", "{a,b}", "~", "!a^"] {
            let script = format!("printf %s {}", shell_word(text));
            let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(output.stdout, text.as_bytes());
        }
    }

    #[test]
    fn clipping_respects_characters() {
        assert_eq!(clipped("ééééé", 8), "éé...");
        assert_eq!(clipped("éééé", 8), "éééé");
    }
}
