//! Decodes and normalizes text that people have saved or pasted.

use std::borrow::Cow;
use std::io::Read;

use encoding_rs::{Encoding, UTF_8};

/// Reads at most `limit_mib`. Returns the text, and false if invalid bytes were replaced by U+FFFD.
///
/// The input is UTF-8, or UTF-16 with a byte-order mark, as Windows shells write it.
pub fn read(input: impl Read, limit_mib: usize) -> Result<(String, bool), String> {
    let (mut bytes, limit) = (Vec::new(), limit_mib << 20);
    let read = input.take(limit as u64 + 1).read_to_end(&mut bytes);
    if read.map_err(|error| error.to_string())? > limit {
        return Err(format!("it is larger than the limit of {limit_mib} MiB"));
    }
    let (encoding, mark) = Encoding::for_bom(&bytes).unwrap_or((UTF_8, 0));
    let (text, has_errors) = encoding.decode_without_bom_handling(&bytes[mark..]);
    Ok((text.into_owned(), !has_errors))
}

/// Converts line endings to `\n`, and removes a byte-order mark and an enclosing Markdown fence.
pub fn normalize(text: &str) -> Cow<'_, str> {
    let mut text = Cow::from(text.trim_start_matches('\u{feff}'));
    if text.contains('\r') {
        let lines = text.replace("\r\r\n", "\n").replace("\r\n", "\n");
        text = lines.replace('\r', "\n").into();
    }
    let fenced = text.trim().strip_prefix("```");
    match fenced.and_then(|rest| rest.strip_suffix("```")?.split_once('\n')) {
        // A blank line replaces the fence, so that line numbers in errors stay right.
        Some((_, body)) => {
            let blank = &text[..text.len() - text.trim_start().len()];
            format!("{blank}\n{body}").into()
        }
        None => text,
    }
}

/// Like [`normalize`], and also strips the ANSI colour codes from a program's output.
pub fn normalize_output(text: &str) -> Cow<'_, str> {
    let text = normalize(text);
    if !text.contains('\x1b') {
        return text;
    }
    // Line by line, so that a truncated escape sequence cannot swallow the next line.
    let plain = |line| anstream::adapter::strip_str(line).chain(["\n"]);
    text.lines().flat_map(plain).collect::<String>().into()
}
