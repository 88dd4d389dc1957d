//! An HTTP server on loopback, with a thread for each connection, which does as a function says.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread;

/// What to send, and whether to close the connection after it.
pub(crate) struct Response(pub(crate) String, pub(crate) bool);

pub(crate) fn status(code: u16, body: &str) -> Response {
    Response(
        format!("HTTP/1.1 {code} Reason\r\nContent-Length: {}\r\n\r\n{body}", body.len()),
        false,
    )
}

pub(crate) struct HttpMock {
    pub(crate) url: String,
    address: SocketAddr,
    requests: Arc<Mutex<Vec<String>>>,
    is_over: Arc<AtomicBool>,
}

impl HttpMock {
    /// `handler` gets each request's number, from zero, and all of its text.
    pub(crate) fn start(handler: impl Fn(usize, &str) -> Response + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let mock = Self {
            url: format!("http://{address}"),
            address,
            requests: Arc::default(),
            is_over: Arc::default(),
        };
        let (requests, is_over) = (mock.requests.clone(), mock.is_over.clone());
        let answer = Arc::new(move |request: String| {
            let mut log = requests.lock().unwrap();
            log.push(request.clone());
            let number = log.len() - 1;
            drop(log);
            handler(number, &request)
        });
        thread::spawn(move || {
            for stream in listener.incoming().take_while(|_| !is_over.load(SeqCst)).flatten() {
                let answer = answer.clone();
                thread::spawn(move || serve(stream, &*answer));
            }
        });
        mock
    }

    pub(crate) fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

impl Drop for HttpMock {
    fn drop(&mut self) {
        self.is_over.store(true, SeqCst);
        TcpStream::connect(self.address).unwrap();
    }
}

fn serve(stream: TcpStream, answer: &dyn Fn(String) -> Response) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let mut stream = BufReader::new(stream);
    loop {
        let mut request = String::new();
        while !request.ends_with("\r\n\r\n") {
            stream.read_line(&mut request).ok().filter(|&len| len > 0)?;
        }
        let length =
            request.lines().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
        stream.by_ref().take(length.unwrap_or(0)).read_to_string(&mut request).ok()?;
        let Response(text, closes) = answer(request);
        stream.get_mut().write_all(text.as_bytes()).ok()?;
        if closes {
            // Closing with unread requests would reset the connection, and could destroy the response.
            stream.get_ref().shutdown(std::net::Shutdown::Write).ok()?;
            return std::io::copy(&mut stream, &mut std::io::sink()).ok().map(drop);
        }
    }
}
