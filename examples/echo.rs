//! Answers every request with its own bytes.

struct Echo;

impl concord::Handler for Echo {
    type Local = ();

    fn setup_worker(&self) {}

    fn handle(&self, _: &mut (), request: &[u8], response: &mut concord::Response) {
        response.append(request);
    }
}

fn main() -> std::process::ExitCode {
    concord::main(|| Echo)
}
