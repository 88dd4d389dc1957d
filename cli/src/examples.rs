//! Checks that every example of the `concord` command in the docs and in `--help` parses.

use std::fs;
use std::path::Path;

use clap::{CommandFactory, Parser};

use crate::Cli;

/// The commands in `text` that start a line or a span of code, up to any redirection or comment.
fn commands(text: &str) -> Vec<Vec<String>> {
    let text = text.replace("\\\n", " ");
    let spans = text
        .lines()
        .flat_map(|line| line.split('`'))
        .map(|span| span.trim().trim_start_matches("$ "));
    let words = spans
        .filter(|span| span.starts_with("concord "))
        .filter_map(|span| shell_words::split(span).ok());
    words
        .map(|words| {
            words.into_iter().take_while(|word| ![">", "|", "&"].contains(&&**word)).collect()
        })
        .collect()
}

fn help_of_all(command: &clap::Command) -> String {
    let own =
        command.get_after_help().unwrap_or_else(|| panic!("{} has no example", command.get_name()));
    command.get_subcommands().map(help_of_all).fold(format!("{own}\n"), |all, one| all + &one)
}

#[test]
fn every_example_parses() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let pages = fs::read_dir(root.join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .chain([root.join("README.md")]);
    let texts =
        pages.map(|page| fs::read_to_string(page).unwrap()).chain([help_of_all(&Cli::command())]);
    let mut parsed = 0;
    for words in texts.flat_map(|text| commands(&text)) {
        use clap::error::ErrorKind::*;
        match Cli::try_parse_from(&words) {
            Ok(_) => parsed += 1,
            // A short span may only name a command or a flag, so it need not have every required argument.
            Err(error)
                if words.len() <= 4
                    && !matches!(error.kind(), UnknownArgument | InvalidSubcommand) => {}
            Err(error) => panic!("{words:?}: {error}"),
        }
    }
    assert!(parsed > 40, "{parsed}");
}
