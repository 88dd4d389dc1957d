//! An ordinary tiny_http service, which knows nothing of Concord. Usage: `tiny-http THREADS [idle]`
//!
//! `GET /cheap` answers at once, and `GET /heavy?steps=N` computes first. With `idle`, that runs under `SCHED_IDLE`, which is the
//! best that can be done by hand. Leaving that policy again takes privileges.

use std::error::Error;
use std::{env, thread};

use tiny_http::{Request, Response, Server};

fn compute(steps: u64) -> u64 {
    (0..steps).fold(steps | 1, |mut state, _| {
        state ^= state << 13;
        state ^= state >> 7;
        state ^ state << 17
    })
}

fn set_policy(policy: libc::c_int) {
    // SAFETY: the parameters are a local.
    unsafe { libc::sched_setscheduler(0, policy, &libc::sched_param { sched_priority: 0 }) };
}

fn answer(request: &Request, idles: bool) -> String {
    let steps = request.url().strip_prefix("/heavy?steps=").and_then(|steps| steps.parse().ok());
    let Some(steps) = steps else { return "hello".into() };
    if idles {
        set_policy(libc::SCHED_IDLE);
    }
    let result = compute(steps).to_string();
    if idles {
        set_policy(libc::SCHED_OTHER);
    }
    result
}

fn main() -> Result<(), Box<dyn Error + Send + Sync>> {
    let threads: usize = env::args().nth(1).ok_or("say how many threads")?.parse()?;
    let idles = env::args().len() > 2;
    let server = Server::http("127.0.0.1:0")?;
    eprintln!("listening on http://{}", server.server_addr());
    let serve = || {
        for request in server.incoming_requests() {
            let response = Response::from_string(answer(&request, idles));
            // The client may have gone.
            let _ = request.respond(response);
        }
    };
    thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(serve))));
    Ok(())
}
