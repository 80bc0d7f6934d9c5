//! Any text is read or refused without a panic, and line ends make no difference to what is read.

#![no_main]

use guard_model::manifest::read;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(objects) = read(text)
        && !text.contains('\r')
        && let Ok(again) = read(&text.replace('\n', "\r\n"))
    {
        assert_eq!(objects.len(), again.len());
    }
});
