//! Text as people save and paste it. Every file that Muslin reads comes through here.

use std::borrow::Cow;
use std::io::Read;

use encoding_rs::{Encoding, UTF_8};

/// The text of a file of at most `limit_mib`, and whether it was sound. If not, U+FFFD marks where.
///
/// It is UTF-8, or UTF-16 with a byte-order mark, as Windows shells write it.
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

/// The same lines, each ending in `\n`, with no byte-order mark and no Markdown fence around them.
pub fn lines(text: &str) -> Cow<'_, str> {
    let mut text = Cow::from(text.trim_start_matches('\u{feff}'));
    if text.contains('\r') {
        let lines = text.replace("\r\r\n", "\n").replace("\r\n", "\n");
        text = lines.replace('\r', "\n").into();
    }
    let fenced = text.trim().strip_prefix("```");
    match fenced.and_then(|rest| rest.strip_suffix("```")?.split_once('\n')) {
        // The fence's own line stays, so that errors name the right ones.
        Some((_, body)) => {
            let blank = &text[..text.len() - text.trim_start().len()];
            format!("{blank}\n{body}").into()
        }
        None => text,
    }
}

/// The [`lines`] of a program's output, without the colours that it had on a terminal.
pub fn output(text: &str) -> Cow<'_, str> {
    let text = lines(text);
    if !text.contains('\x1b') {
        return text;
    }
    // Line by line, so that a sequence that is cut short swallows nothing more.
    let plain = |line| anstream::adapter::strip_str(line).chain(["\n"]);
    text.lines().flat_map(plain).collect::<String>().into()
}
