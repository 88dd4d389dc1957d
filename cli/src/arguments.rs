//! What every command needs in order to check its arguments.

use concord_base::Nanos;
use concord_loadgen::Error;

pub(crate) fn usage(message: impl ToString) -> Error {
    Error::Usage(message.to_string())
}

pub(crate) fn positive_time(text: &str) -> anyhow::Result<Nanos> {
    let time = text.parse()?;
    anyhow::ensure!(time > Nanos::ZERO, "the time must be above zero");
    Ok(time)
}
