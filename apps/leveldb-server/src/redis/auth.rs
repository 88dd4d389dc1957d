//! The password. There is one user, whom Redis calls `default`.

use subtle::ConstantTimeEq;

use super::call::{Call, Error, Outcome};

const USER: &[u8] = b"default";
/// HELLO may carry the password, so it checks for itself. The last two only close the connection.
const OPEN_COMMANDS: [&str; 5] = ["auth", "hello", "quit", "post", "host:"];

#[inline]
pub(super) fn check(call: &Call<'_, '_>, command: &str) -> Outcome {
    if call.redis.password.is_none() || OPEN_COMMANDS.contains(&command) {
        Ok(())
    } else {
        require(call)
    }
}

pub(super) fn require(call: &Call<'_, '_>) -> Outcome {
    let has_given = || call.redis.sessions.read(call.connection, |it| it.has_given_password);
    if call.redis.password.is_none() || has_given() {
        return Ok(());
    }
    Err(Error::Client { code: "NOAUTH", message: "Authentication required.".into() })
}

pub(super) fn auth(call: &mut Call<'_, '_>) -> Outcome {
    let (user, password) = match call.arguments.len() {
        // Clients recognise this error by its text.
        1 if call.redis.password.is_none() => {
            return Err(Error::new(
                "AUTH <password> called without any password configured for the default user. Are you sure your configuration is correct?",
            ));
        }
        1 => (USER, call.argument()?),
        2 => (call.argument()?, call.argument()?),
        _ => return Err(Error::syntax()),
    };
    log_in(call, user, password)?;
    call.reply_ok()
}

pub(super) fn log_in(call: &Call<'_, '_>, user: &[u8], password: &[u8]) -> Outcome {
    let is_right = |right: &String| right.as_bytes().ct_eq(password).into();
    if user != USER || !call.redis.password.as_ref().is_none_or(is_right) {
        let message = "invalid username-password pair or user is disabled.".into();
        return Err(Error::Client { code: "WRONGPASS", message });
    }
    call.redis.sessions.change(call.connection, |session| session.has_given_password = true);
    Ok(())
}
