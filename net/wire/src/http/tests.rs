use super::*;

/// Each response's code, whether it is the last, and its body, if `stream` comes in pieces of that size and then ends.
fn read(stream: &str, piece: usize, is_head: bool) -> Result<Vec<(u16, bool, String)>, Malformed> {
    let (mut reader, mut input, mut body) = (ResponseReader::default(), Vec::new(), Vec::new());
    let mut responses = Vec::new();
    let mut note = |Response { code, is_last }, body: &mut Vec<u8>| {
        responses.push((code, is_last, String::from_utf8(std::mem::take(body)).unwrap()));
    };
    for piece in stream.as_bytes().chunks(piece) {
        input.extend(piece);
        loop {
            let (used, response) = reader.read(&input, is_head, |bytes| body.extend(bytes))?;
            input.drain(..used);
            let Some(response) = response else { break };
            note(response, &mut body);
        }
    }
    if let Some(response) = reader.finish() {
        note(response, &mut body);
    }
    Ok(responses)
}

const EMPTY: &str = "HTTP/1.1 204 No Content\r\n\r\n";

#[test]
fn a_response_ends_in_one_place_however_it_arrives() {
    for (response, code, is_last, body) in [
        ("HTTP/1.1 200 OK\r\ncontent-LENGTH: 2\r\n\r\nhi", 200, false, "hi"),
        ("HTTP/1.1 200\nContent-Length: 2, 2\n\nhi", 200, false, "hi"),
        ("HTTP/1.1 404 \r\nContent-Length: 0\r\nConnection: x, Close\r\n\r\n", 404, true, ""),
        ("HTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n", 304, false, ""),
        ("HTTP/1.0 200 OK\r\nContent-Length: 1\r\n\r\na", 200, true, "a"),
        (
            "HTTP/1.0 200 OK\r\nConnection: keep-alive\r\nContent-Length: 1\r\n\r\na",
            200,
            false,
            "a",
        ),
        (
            "HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 201 OK\r\nContent-Length: 1\r\n\r\na",
            201,
            false,
            "a",
        ),
        (
            "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: gzip, chunked\r\n\r\n\
             2;a=b\r\nhi\r\nA\r\n\r\n34567890\r\n0\r\nSum: 1\r\n\r\n",
            200,
            false,
            "hi\r\n34567890",
        ),
    ] {
        for piece in 1..=response.len() + EMPTY.len() {
            let expected = [(code, is_last, body.to_owned()), (204, false, String::new())];
            assert_eq!(
                read(&[response, EMPTY].concat(), piece, false).unwrap(),
                expected,
                "{response}"
            );
        }
    }
}

#[test]
fn a_close_ends_only_a_body_that_has_no_length() {
    assert_eq!(read("HTTP/1.1 200 OK\r\n\r\nall", 2, false).unwrap(), [(200, true, "all".into())]);
    assert_eq!(read("HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\ncut", 2, false).unwrap(), []);
}

#[test]
fn the_answer_to_head_has_no_body() {
    let response = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n";
    assert_eq!(read(&response.repeat(2), 7, true).unwrap().len(), 2);
}

#[test]
fn what_cannot_be_framed_is_refused() {
    let chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
    for (stream, words) in [
        ("-ERR unknown command\r\n".to_owned(), "status line"),
        ("HTTP/1.1 101 Switching\r\n\r\n".to_owned(), "another protocol"),
        ("HTTP/1.1 200 OK\r\nContent-Length: +1\r\n\r\n".to_owned(), "Content-Length"),
        (
            "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n".to_owned(),
            "Content-Length",
        ),
        (format!("{chunked}\r\n"), "no size"),
        (format!("{chunked}1\r\nab\r\n"), "longer than its size"),
        (format!("HTTP/1.1 200 OK\r\n{}", "a: b\r\n".repeat(300)), "256 headers"),
        (format!("HTTP/1.1 200 OK\r\na: {}", "b".repeat(70_000)), "64 KiB"),
    ] {
        let error = read(&stream, 5_000, false).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
