//! A server's command line.

use std::ffi::OsString;
use std::fmt;
use std::process::Command;
use std::str::FromStr;

use crate::ParseError;

/// A program and its arguments. Text is split into words as a shell would, but no shell runs it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerCommand {
    words: Vec<OsString>,
    variables: Vec<(&'static str, OsString)>,
}

impl ServerCommand {
    /// The command that consists of `words`, or `None` if there are none.
    pub fn from_words(words: impl IntoIterator<Item = impl Into<OsString>>) -> Option<Self> {
        let words: Vec<_> = words.into_iter().map(Into::into).collect();
        (!words.is_empty()).then_some(Self { words, variables: Vec::new() })
    }

    /// This command with further arguments, which are separated by spaces.
    pub fn with(&self, arguments: &str) -> Self {
        Self {
            words: self
                .words
                .iter()
                .cloned()
                .chain(arguments.split_whitespace().map(Into::into))
                .collect(),
            ..self.clone()
        }
    }

    /// This command, run by another program, such as Valgrind.
    pub fn under(&self, prefix: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self {
            words: prefix.into_iter().map(Into::into).chain(self.words.iter().cloned()).collect(),
            ..self.clone()
        }
    }

    /// This command, with a variable in its environment.
    pub fn with_variable(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    /// The program's name, without its directory.
    pub fn program(&self) -> String {
        std::path::Path::new(&self.words[0])
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    }

    pub(super) fn to_command(&self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]).envs(self.variables.iter().cloned());
        command
    }
}

impl FromStr for ServerCommand {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let words = shell_words::split(text).map_err(|why| ParseError(why.to_string()))?;
        Self::from_words(words).ok_or_else(|| ParseError("the command is empty".to_owned()))
    }
}

impl fmt::Display for ServerCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&shell_words::join(self.words.iter().map(|word| word.to_string_lossy())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_group_words_and_nothing_is_expanded() {
        let command: ServerCommand = "'./my server' --data $HOME".parse().unwrap();
        assert_eq!(command.words, ["./my server", "--data", "$HOME"]);
        assert_eq!(command.to_string().parse(), Ok(command));
        assert!("".parse::<ServerCommand>().is_err() && "'open".parse::<ServerCommand>().is_err());
    }
}
