//! Reading and writing other tools' command lines.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

/// A flag and its value as one word.
pub(crate) fn joined(flag: &str, value: impl AsRef<OsStr>) -> OsString {
    [flag.as_ref(), value.as_ref()].into_iter().collect()
}

/// A tool's own arguments, as opposed to those for a program that it runs.
pub(crate) fn own(arguments: &[OsString]) -> impl Iterator<Item = &OsString> {
    arguments.iter().take_while(|&argument| argument != "--")
}

/// The value of `--name VALUE` or `--name=VALUE`.
pub(crate) fn option<'a>(arguments: &'a [OsString], name: &str) -> Option<&'a OsStr> {
    let mut arguments = own(arguments);
    while let Some(argument) = arguments.next() {
        match argument.as_bytes().strip_prefix(name.as_bytes()) {
            Some([]) => return arguments.next().map(OsString::as_os_str),
            Some([b'=', value @ ..]) => return Some(OsStr::from_bytes(value)),
            _ => {}
        }
    }
    None
}

/// The arguments as text, with each `@FILE` replaced by its words. This is only for spotting
/// flags: the tool itself reads the files, and reports what is wrong with them.
pub(crate) fn with_response_files(arguments: &[OsString]) -> Vec<String> {
    const MAX_NESTING: u32 = 8;
    fn expand(word: &str, nesting: u32, words: &mut Vec<String>) {
        // Reading a pipe, such as `@/dev/stdin`, would take its contents from the tool.
        let file = word
            .strip_prefix('@')
            .filter(|file| nesting < MAX_NESTING && std::path::Path::new(file).is_file());
        match file.and_then(|file| shell_words::split(&std::fs::read_to_string(file).ok()?).ok()) {
            Some(inner) => inner.iter().for_each(|word| expand(word, nesting + 1, words)),
            None => words.push(word.to_owned()),
        }
    }
    let mut words = Vec::new();
    arguments.iter().for_each(|argument| expand(&argument.to_string_lossy(), 0, &mut words));
    words
}
